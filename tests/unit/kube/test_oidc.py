"""Refreshing OIDC tokens, against an issuer on loopback that takes each refresh token once."""

import asyncio
import base64
import json
import time
from contextlib import asynccontextmanager

import anyio
import pytest
import yaml
from aiohttp import web

from karmadad.kube import credentials as credentials_module
from karmadad.kube import oidc
from karmadad.kube.credentials import KubeconfigCredentials, KubeconfigDataCredentials
from karmadad.kube.errors import CredentialsError, CredentialsTimeout
from tests.unit.kube.scripted import hang, serving

pytestmark = pytest.mark.anyio


def jwt(name, life):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(time.time()) + life}).encode()).decode().rstrip("=")
    return f"e30.{claims}.{name}"


class Issuer:
    def __init__(self, path):
        self.path = path
        self.url = self.endpoint = ""
        self.refreshes = 0
        self.life = 3600
        self.takes_basic = True
        self.before_reply = anyio.lowlevel.checkpoint
        self.leaves_out = ()

    async def handle(self, request):
        if request.path == "/realm/.well-known/openid-configuration":
            return web.json_response({"token_endpoint": self.endpoint or f"{self.url}/token?policy=a"})
        form = await request.post()
        if self.takes_basic:
            known = request.headers.get("Authorization") == f"Basic {base64.b64encode(b'the+cli:s%3Ac').decode()}"
        else:
            known = (form.get("client_id"), form.get("client_secret")) == ("the cli", "s:c")
        if request.path_qs != "/realm/token?policy=a" or not known:
            return web.json_response({"error": "invalid_client"}, status=401)
        if (form["grant_type"], form["refresh_token"]) != ("refresh_token", f"hunter{self.refreshes}"):
            return web.json_response({"error": "invalid_grant", "why": form["refresh_token"]}, status=400)
        self.refreshes += 1
        await self.before_reply()
        reply = {"id_token": jwt(f"id{self.refreshes}", self.life), "refresh_token": f"hunter{self.refreshes}"}
        return web.json_response({key: value for key, value in reply.items() if key not in self.leaves_out})

    def write_kubeconfig(self, life=-60, **more):
        config = {"idp-issuer-url": self.url, "client-id": "the cli", "client-secret": "s:c"}
        config |= {"id-token": jwt("id0", life), "refresh-token": "hunter0", **more}
        kubeconfig = {
            "contexts": [{"name": "main", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:6443"}}],
            "users": [
                {"name": "u", "user": {"auth-provider": {"name": "oidc", "config": config}}},
                {"name": "other", "user": {"token": "no"}},
            ],
        }
        self.path.write_text(yaml.safe_dump(kubeconfig))
        return KubeconfigCredentials(self.path)

    def stored(self):
        config = yaml.safe_load(self.path.read_text())["users"][0]["user"]["auth-provider"]["config"]
        return config["id-token"].rpartition(".")[2], config["refresh-token"]


@pytest.fixture
def issuing(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials_module, "RECHECK", 0)
    monkeypatch.setattr(oidc, "MIN_INTERVAL", 0)

    @asynccontextmanager
    async def start():
        issuer = Issuer(tmp_path / "kubeconfig")
        async with serving(*[issuer.handle] * 20) as script:
            issuer.url, issuer.requests = f"{script.url}/realm", script.requests
            yield issuer

    return start


async def token_of(credentials):
    return (await credentials.access()).login.token.rpartition(".")[2]


async def test_a_valid_token_costs_no_request(issuing):
    async with issuing() as issuer:
        assert await token_of(issuer.write_kubeconfig(life=3600)) == "id0"
    assert issuer.requests == []


async def test_a_kubeconfig_in_memory_is_refreshed_without_the_disk(issuing, monkeypatch):
    for name in ("_exclusive", "_read", "_replace"):
        monkeypatch.delattr(oidc, name)
    async with issuing() as issuer:
        issuer.write_kubeconfig()
        assert await token_of(KubeconfigDataCredentials(issuer.path.read_bytes())) == "id1"


@pytest.mark.parametrize("takes_basic", [True, False])
async def test_members_share_one_refresh_and_only_the_tokens_change_in_the_file(issuing, tmp_path, takes_basic):
    async with issuing() as issuer:
        issuer.takes_basic = takes_basic
        issuer.write_kubeconfig()
        issuer.path.chmod(0o640)
        before = yaml.safe_load(issuer.path.read_text())
        (link := tmp_path / "link").symlink_to(issuer.path)
        members = [KubeconfigCredentials(link) for _ in range(5)]
        async with anyio.create_task_group() as tasks:
            for member in members:
                tasks.start_soon(member.access)
        assert [await token_of(member) for member in members] == ["id1"] * 5
    assert (issuer.refreshes, issuer.stored()) == (1, ("id1", "hunter1"))
    after = yaml.safe_load(issuer.path.read_text())
    assert after | {"users": after["users"][1:]} == before | {"users": before["users"][1:]}
    assert (issuer.path.stat().st_mode & 0o777, link.is_symlink()) == (0o640, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["kubeconfig", "link"]


async def test_two_processes_on_one_file_spend_the_refresh_token_once(issuing, monkeypatch):
    monkeypatch.setattr(oidc, "session_for", oidc.OidcSession)  # so they share nothing but the file
    async with issuing() as issuer:
        both = issuer.write_kubeconfig(), KubeconfigCredentials(issuer.path)
        async with anyio.create_task_group() as tasks:
            for each in both:
                tasks.start_soon(each.access)
    assert issuer.refreshes == 1


async def test_a_read_only_kubeconfig_is_refreshed_in_memory_with_one_warning(issuing, caplog):
    async with issuing() as issuer:
        issuer.life = 0
        credentials = issuer.write_kubeconfig()
        issuer.path.chmod(0o400)
        assert [await token_of(credentials) for _ in range(3)] == ["id1", "id2", "id3"]
    assert issuer.stored() == ("id0", "hunter0")
    (warning,) = caplog.messages
    assert f"cannot save the new OIDC refresh token in {issuer.path} (it is read-only)" in warning


async def test_a_caller_that_gives_up_does_not_lose_the_new_refresh_token(issuing):
    async with issuing() as issuer:
        credentials = issuer.write_kubeconfig()
        with anyio.CancelScope() as scope:

            async def give_up():
                scope.cancel()

            issuer.before_reply = give_up
            await credentials.access()
    assert issuer.stored() == ("id1", "hunter1")


async def test_a_slow_start_does_not_cut_short_the_wait_for_the_new_refresh_token(issuing, monkeypatch):
    find_endpoint = oidc.OidcSession._token_endpoint

    async def use_up_the_time(session):
        endpoint = await find_endpoint(session)
        loop = asyncio.get_running_loop()
        monkeypatch.setattr(loop, "time", lambda now=loop.time: now() + oidc.TIMEOUT)
        return endpoint

    monkeypatch.setattr(oidc.OidcSession, "_token_endpoint", use_up_the_time)
    async with issuing() as issuer:
        assert await token_of(issuer.write_kubeconfig()) == "id1"
    assert issuer.stored() == ("id1", "hunter1")


async def test_a_reply_without_an_id_token_is_an_error_but_its_refresh_token_is_kept(issuing):
    async with issuing() as issuer:
        issuer.leaves_out = ["id_token"]
        with pytest.raises(CredentialsError, match="sent no id_token"):
            await issuer.write_kubeconfig().access()
    assert issuer.stored() == ("id0", "hunter1")


async def test_rule_13_a_refusal_quotes_no_token_is_not_repeated_at_once_and_ends_with_a_login(issuing, monkeypatch):
    monkeypatch.setattr(oidc, "MIN_INTERVAL", 600)
    async with issuing() as issuer:
        issuer.takes_basic = False
        credentials = issuer.write_kubeconfig(**{"refresh-token": "hunter9"})
        for _ in range(3):
            with pytest.raises(CredentialsError) as caught:
                await credentials.access()
        assert len(issuer.requests) == 3
        issuer.write_kubeconfig()
        assert await token_of(credentials) == "id1"
    cause = "cannot refresh the OIDC token of user 'u': the issuer answered 400 invalid_grant; log in again"
    assert str(caught.value) == f"{issuer.path}: {cause}"


async def test_the_first_refusal_is_reported_if_it_is_about_the_token(issuing):
    async with issuing() as issuer:
        with pytest.raises(CredentialsError, match="invalid_grant"):
            await issuer.write_kubeconfig(**{"refresh-token": "hunter9"}).access()


@pytest.mark.parametrize("endpoint", ["http://issuer.test/token", "file:///token", 7])
async def test_rule_13_a_refresh_token_is_never_sent_in_the_clear(issuing, endpoint):
    async with issuing() as issuer:
        issuer.endpoint = endpoint
        with pytest.raises(CredentialsError, match="token_endpoint must be an https URL"):
            await issuer.write_kubeconfig().access()


async def test_rule_15_an_issuer_that_is_silent_or_down_is_our_own_trouble(issuing, monkeypatch):
    monkeypatch.setattr(oidc, "TIMEOUT", 0.2)
    async with issuing() as issuer:
        issuer.before_reply = lambda: hang(None)
        credentials = issuer.write_kubeconfig()
        with pytest.raises(CredentialsTimeout, match="the issuer did not answer"):
            await credentials.access()
    monkeypatch.setattr(oidc, "TIMEOUT", 30)
    with pytest.raises(CredentialsError, match="connection refused"):
        await credentials.access()
