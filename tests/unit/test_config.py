import math
from pathlib import Path
from typing import get_args, get_origin

import msgspec
import pytest
from msgspec.structs import replace

import karmadad
from karmadad.config import Config, ConfigError, DeletionGuardSettings, HealthSettings, Host, Log, Member
from karmadad.core.gates import ATTRIBUTES, UNSUPPORTED, Gates
from karmadad.errors import KarmadadError
from karmadad.runtime.settings import is_key

ROOT = Path(__file__).parents[2]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, encoding="utf-8"):
        Path("k.yaml").write_text(text, encoding)
        return Config.load("k.yaml")

    return load


def test_the_sample_shows_the_defaults():
    config = Config.load(ROOT / "config/karmadad.yaml")
    assert config.host == Host(kubeconfig=ROOT / "config/host.kubeconfig")
    assert config.members[1].zones == ["eu-west-1a", "eu-west-1b"]
    assert replace(config, host=None, members=[]) == Config(
        directory=ROOT / "config", deletion_guard=DeletionGuardSettings()
    )


@pytest.mark.parametrize("path", ["config/kubernetes/karmadad.yaml", "examples/bastion/karmadad.yaml"])
def test_the_shipped_configs_have_the_deletion_guard(path):
    assert Config.load(ROOT / path).deletion_guard == DeletionGuardSettings()


@pytest.mark.parametrize(
    ("receiver", "complaint"),
    [
        ("{}", r"notifications\[0\]: set exactly one of url and urlFile"),
        ("{url: 'https://a/hush', urlFile: f}", "set exactly one"),
        ("{url: 'ftp://a/hush'}", "url: must be one http:// or https:// URL"),
        ("{url: 'https:///hush'}", "url: must be one"),
        ("{url: 'https://a:hush/'}", "url: must be one"),
        ('{url: "https://a/hush\\r\\nHost: b"}', "url: must be one"),
        ("{urlFile: 'https://a/hush'}", "urlFile: must be a path"),
        ("{url: 'https://a/hush', format: teams}", "format: must be one of json, slack"),
        ("{url: 'https://a/hush', events: []}", "events: must not be empty"),
        ("{url: 'https://a/hush', events: [RolloutCompleted]}", 'events.0.: .* did you mean "RolloutComplete"'),
        ("'https://a/hush'", "expected a map"),
        ("{url: https://a/hush: x}", "k.yaml:1"),
    ],
)
def test_rule_13_a_bad_receiver_is_refused_without_its_url(load, receiver, complaint):
    with pytest.raises(KarmadadError, match=complaint) as refusal:
        load(f"notifications: [{receiver}]")
    assert "hush" not in str(refusal.value)


def test_rule_13_a_printed_config_lacks_its_receivers_urls(load):
    assert "hush" not in repr(load("notifications: [{url: 'https://a/hush'}]"))


def test_a_hold_may_last_forever(load):
    assert load("deletionGuard: {hold: forever}").deletion_guard.hold == math.inf
    assert load("").deletion_guard is None


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("{hold: never}", 'deletionGuard.hold: .*or write "forever"'),
        ("{hold: 0}", "deletionGuard.hold: must be between 1s and a year"),
        ("{window: forever}", "deletionGuard.window: "),
        ("{threshold: -1}", "deletionGuard.threshold: must be 0 or greater"),
        ("true", "deletionGuard: expected a map"),
    ],
)
def test_a_bad_deletion_guard_is_refused(load, setting, complaint):
    with pytest.raises(ConfigError, match=complaint):
        load(f"deletionGuard: {setting}")


def keys_of(struct, prefix=""):
    for field in msgspec.structs.fields(struct):
        inner = [t for t in (field.type, *get_args(field.type)) if isinstance(t, msgspec.StructMeta)]
        if inner:
            yield from keys_of(inner[0], f"{prefix}{field.encode_name}{'[]' * (get_origin(field.type) is list)}.")
        elif is_key(field):
            yield prefix + field.encode_name


def test_every_key_and_gate_is_documented():
    page = (ROOT / "docs/reference/configuration.md").read_text()
    names = [*keys_of(Config), *ATTRIBUTES, *UNSUPPORTED]
    assert "host.embedded.stateDir" in names
    assert [name for name in names if f"`{name}`" not in page] == []


def test_empty_files_and_sections_are_the_defaults(load, tmp_path):
    assert load("") == load("health:\nmembers:\n") == Config(directory=tmp_path)
    assert load("listen:").listen == ""


def test_paths(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    config = load("host: {embedded: {stateDir: s}}\nmembers: [{name: a, kubeconfig: ~/a}, {name: b, kubeconfig: /b}]")
    assert config.host.embedded.state_dir == tmp_path / "s"
    assert [member.kubeconfig for member in config.members] == [Path("/home/me/a"), Path("/b")]


def test_durations_gates_and_anchors_in_a_file_from_windows(load):
    text = """\
health: {interval: 1m30s, timeout: 2, failureThreshold: 0.5, successThreshold: "7"}
featureGates: {Failover: no, MultiClusterService: false}
members:
  - &first {name: a, kubeconfig: k, region: eu}
  - {<<: *first, name: b}
"""
    config = load(text.replace("\n", "\r\n"), "utf-16")
    assert config.health == HealthSettings(interval=90, timeout=2, failure_threshold=0.5, success_threshold=7)
    assert config.gates == Gates(failover=False, multi_cluster_service=False)
    assert [(member.name, member.region) for member in config.members] == [("a", "eu"), ("b", "eu")]


def test_numbers_may_be_quoted(load):
    config = load("failover: {evictionRate: '0.25'}\nconcurrency: {host: '3'}")
    assert (config.failover.eviction_rate, config.concurrency.host) == (0.25, 3)


MEMBER = "members:\n- name: a\n  kubeconfig: k\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fleet: a\nhealth:\n  intervall: 1s", '3: health.intervall: unknown key; did you mean "interval"?'),
        ("leader_election: {}", '1: leader_election: unknown key; did you mean "leaderElection"?'),
        ("directory: /", "1: directory: unknown key"),
        ("fleet: a\nlisten: ''\nfleet: b", '3: the key "fleet" was already set on line 1'),
        (MEMBER + "- kubeconfig: k\n  name: a", '5: members[1].name: "a" is listed twice'),
        (MEMBER + "- name: b", "4: members[1].kubeconfig: is required"),
        (MEMBER + "- {name: B_1, kubeconfig: k}", '4: members[1].name: "B_1" must be at most 48 lower-case'),
        (MEMBER + f"- {{name: {'a' * 49}, kubeconfig: k}}", "4: members[1].name"),
        (MEMBER + "  region: no", "4: members[0].region: expected text, but found a boolean; put it in quotes"),
        (MEMBER + "  labels:\n    a: b c", "5: members[0].labels.a: must be at most 63"),
        (MEMBER + "  labels: {a/b/c: d}", "4: members[0].labels.a/b/c: is not a valid label key"),
        (MEMBER + "  zones: a", "4: members[0].zones: expected a list, but found text"),
        ("\nhost: {kubeconfig: k, inCluster: true}", "2: host: set exactly one of"),
        ("host: {inCluster: true, context: c}", "1: host.context: needs a kubeconfig"),
        ("host: k", "1: host: expected a map, but found text"),
        ("host:\n  kubeconfig:\xa0k", "1: host: expected a map, but found text with a no-break space"),
        ("- a", "1: expected a map, but found a list"),
        ("timers: {resync: 1 day}", '1: timers.resync: "1 day" is not a duration'),
        ("timers: {resync: 0}", "1: timers.resync: must be greater than 0"),
        ("timers: {statusDelay: -1s}", "1: timers.statusDelay: must be 0 or greater"),
        ("concurrency: {host: true}", "1: concurrency.host: expected a whole number"),
        ("leaderElection: {leaseDuration: 5s}", "1: leaderElection.leaseDuration: must exceed renewDeadline"),
        (
            "skip:\n  namespaces:\n  - a\n  - '*'",
            "4: skip.namespaces[1]: skipped namespace '*' is not a regular expression",
        ),
        ("skip: {apis: [Secret]}", "1: skip.apis[0]: skipped API 'Secret' is not GROUP"),
        ("featureGates:\n  FailOver: true", '2: featureGates.FailOver: unknown feature gate "FailOver"; did you'),
        ("listen: localhost", '1: listen: "localhost" is not an address'),
        ("listen: :70000", '1: listen: ":70000" is not an address'),
        ("log: {format: xml}", "1: log.format: must be one of text, json"),
        ("tracing: {endpoint: 'otel:4318'}", "1: tracing.endpoint: must be a URL"),
        ("fleet: my fleet", "1: fleet: must be at most 63"),
    ],
)
def test_errors_name_the_line_and_the_key(load, text, message):
    with pytest.raises(KarmadadError) as caught:
        load(text)
    assert str(caught.value).startswith(f"k.yaml:{message}")


def test_unreadable_files(tmp_path):
    with pytest.raises(ConfigError, match=r"cannot read .*/none: No such file"):
        Config.load(tmp_path / "none")
    with pytest.raises(ConfigError, match="Is a directory"):
        Config.load(tmp_path)


def test_a_config_built_in_code_is_checked_too():
    member = Member(name="a", kubeconfig="k")
    assert member.kubeconfig == Path("k")
    with pytest.raises(ConfigError, match="listed twice"):
        Config(members=[member, member])
    with pytest.raises(ConfigError, match="level: must be one of"):
        Log(level="loud")
    with pytest.raises(ConfigError, match="interval: must be greater than 0"):
        HealthSettings(interval=float("nan"))


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (lambda: karmadad.HealthSettings(interval="2s"), "interval: must be a number; in code, a duration is in"),
        (lambda: karmadad.GatewaySettings(cache_for="5s"), "cacheFor: must be a number"),
        (lambda: karmadad.GatewaySettings(url="https://fleet.example:99999"), "url: must be such as"),
        (lambda: karmadad.TunnelSettings(gateway="https://:8443"), "gateway: must be a URL"),
        (lambda: karmadad.Member(name=None, kubeconfig="k"), "name: "),
        (lambda: karmadad.Config(host="host.kubeconfig"), "host: must be a Host"),
        (lambda: karmadad.Config(members=[{"name": "a"}]), r"members\[0\]: must be a Member"),
        (lambda: karmadad.Config(listen=8080), "listen: .* is not an address"),
    ],
)
def test_a_mistake_in_code_is_a_config_error_too(build, problem):
    with pytest.raises(karmadad.ConfigError, match=problem):
        build()


@pytest.mark.parametrize("read", [Config.load, Config.from_mapping])
def test_reading_a_config_from_nothing_says_what_to_give(read):
    with pytest.raises(KarmadadError, match="is of type NoneType; give"):
        read(None)
