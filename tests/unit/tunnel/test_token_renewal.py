"""An agent keeps its token for the host fresh, on simulated time."""

import base64
import json

import pytest

from karmadad.agent import Agent
from karmadad.kube.errors import CredentialsError

EXPIRY = "karmadad.io/credentials-expire"
GAUGE = 'karmadad_agent_credentials_expiry_timestamp_seconds{member_cluster="member1"}'
QUIET = {"health": {"interval": "5m"}, "leaderElection": {"enabled": False}, "timers": {"discovery": "1h"}}


class Issuer:
    """Answers the host's TokenRequests, with at most `longest` seconds."""

    def __init__(self, memory, path, monkeypatch):
        self.memory, self.path, self.longest, self.asked = memory, path, 3600, []
        self.is_down = False
        usual = memory.host.server.answer

        def answer(request):
            if request.path != "/api/v1/namespaces/karmada-cluster/serviceaccounts/robot/token":
                return usual(request)
            if self.is_down:
                return 500, {"kind": "Status"}
            self.asked.append(request.body["spec"]["expirationSeconds"])
            token = self.token(min(self.longest, self.asked[-1]))
            return 201, {"status": {"token": token, "expirationTimestamp": ""}}

        monkeypatch.setattr(memory.host.server, "answer", answer)

    def token(self, seconds):
        now = int(self.memory.clock.now().timestamp())
        claims = {"sub": "system:serviceaccount:karmada-cluster:robot", "iat": now, "exp": now + seconds}
        self.expires = now + seconds
        return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.signature"

    def agent(self, valid_for="10m"):
        config = self.memory.config(renewal={"tokenFile": str(self.path), "validFor": valid_for}, **QUIET)
        return Agent(config, environment=self.memory.environment)

    def start_agent(self, *settings):
        return self.memory.start(self.agent(*settings))


@pytest.fixture
def issuer(memory, tmp_path, monkeypatch):
    memory.install()
    memory.add_members(1)
    issuer = Issuer(memory, tmp_path / "host.token", monkeypatch)
    issuer.path.write_text(issuer.token(600))
    return issuer


def test_a_token_is_renewed_after_a_third_of_its_life_and_a_restart_finds_it(memory, issuer):
    def noted():
        return memory.host.get("cluster.karmada.io/v1alpha1", "Cluster", "member1")["metadata"]["annotations"][EXPIRY]

    first, agent = issuer.path.read_text(), issuer.start_agent()
    before = noted()
    memory.advance(190)
    assert issuer.asked == []
    issuer.is_down = True
    memory.advance(60)
    assert (issuer.path.read_text(), noted()) == (first, before)
    issuer.is_down = False
    memory.advance(60)
    assert issuer.asked == [600]
    assert issuer.path.read_text() != first and issuer.path.stat().st_mode & 0o777 == 0o600
    assert noted() > before
    [line] = [each for each in agent.metrics.render().decode().splitlines() if each.startswith(GAUGE)]
    assert float(line.split()[1]) == issuer.expires

    memory.stop(agent)
    memory.advance(10)
    memory.host.take_writes()
    issuer.start_agent()
    assert memory.host.take_writes() == []


def test_a_host_that_grants_less_is_asked_once_for_more(memory, issuer):
    issuer.start_agent("24h")
    memory.advance(180)
    assert issuer.asked == [86400]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(None, "expired at .* run `karmadad register` again"), ("", "is empty"), ("a.W10.c", "does not hold a Service")],
)
def test_a_token_that_cannot_be_renewed_stops_the_start(issuer, content, complaint):
    issuer.path.write_text(issuer.token(0) if content is None else content)
    with pytest.raises(CredentialsError, match=complaint):
        issuer.memory.call(issuer.agent().start)
