"""`token` against a host in memory, and what `register` refuses before it sends anything."""

import json

import pytest

from tests.harness.builders import manifest
from tests.harness.command_line import karmadad, table
from tests.harness.records import CLUSTER

TOKEN = "abc123." + "s" * 26
PIN = "sha256:" + "0" * 64


def test_tokens_are_made_listed_and_deleted(fleet):
    def token(*args, **more):
        return karmadad("token", *args, "--kubeconfig", fleet.host.kubeconfig, **more)

    fleet.memory.install()
    fleet.host.create(manifest(*CLUSTER, "pushed", spec={"syncMode": "Push"}))
    assert "in Push mode" in token("create", "--cluster", "pushed", code=1).stderr
    assert "cannot name a cluster" in token("create", "--cluster", "../x", code=1).stderr
    assert "--config" in token("create", "--cluster", "edge", "--print-register-command", code=1).stderr
    assert "720h" in token("create", "--cluster", "edge", "--ttl", "721h", code=2).stderr
    assert (token("list").stderr, token("list", "-o", "json").stdout) == ("There are no tokens.\n", "[]\n")

    old = token("create", "--cluster", "edge", "--description", "one\n\x1b[2J").stdout.strip()
    secret = "v1", "Secret", f"karmadad-token-{old[:6]}", "karmada-system"
    fleet.host.patch(*secret, {"data": {"expiration": "MjAwMC0wMS0wMVQwMDowMDowMCswMDowMA=="}})
    listed = token("list").stdout
    assert [(row["ID"], row["CLUSTER"], row["STATE"]) for row in table(listed)] == [(old[:6], "edge", "Expired")]
    assert "\x1b" not in listed and old[7:] not in listed

    new = token("create", "--cluster", "edge").stdout.strip()
    assert [(each["id"], each["state"]) for each in json.loads(token("list", "-o", "json").stdout)] == [
        (new[:6], "Unused")
    ]
    deleted = token("delete", old, new, code=1)
    assert (deleted.stdout, deleted.stderr) == (f"token/{new[:6]} deleted\n", f"error: there is no token {old[:6]}\n")
    assert fleet.host.list("v1", "Secret", "karmada-system") == []


@pytest.mark.parametrize(
    ("gateway", "flags", "code", "complaint"),
    [
        ("http://127.0.0.1:1", (), 2, "GATEWAY"),
        ("ada:hush@127.0.0.1:1", (), 2, "GATEWAY"),
        ("127.0.0.1:99999", (), 2, "GATEWAY"),
        ("127.0.0.1:1", ("--token", "abc123.hush"), 2, "the whole token"),
        ("127.0.0.1:1", ("--discovery-token-ca-cert-hash", "md5:00"), 2, "64 hexadecimal"),
        ("127.0.0.1:1", ("--valid-for", "1m"), 2, "between 10m and 8760h"),
        ("127.0.0.1:1", ("--labels", "tier"), 2, "KEY=VALUE"),
        ("127.0.0.1:1", ("--labels", "a b=c"), 1, "not a valid label key"),
        ("127.0.0.1:1", ("--allow", "all"), 1, "unknown use"),
        ("127.0.0.1:1", (), 1, "the member cannot be reached: cannot read"),
    ],
)
def test_register_refuses_bad_input_and_writes_nothing(tmp_path, gateway, flags, code, complaint):
    usual = ("--token", TOKEN, "--discovery-token-ca-cert-hash", PIN, "--cluster-kubeconfig", tmp_path / "missing")
    said = karmadad("register", gateway, *usual, "--dir", tmp_path / "agent", *flags, code=code).stderr
    assert complaint in said and "hush" not in said
    assert not (tmp_path / "agent").exists()


def test_register_keeps_away_from_another_members_files(tmp_path):
    config = "members: [{name: one, kubeconfig: k}]\nrenewal: {tokenFile: host.token}\n"
    (tmp_path / "agent.yaml").write_text(config)
    usual = ("--token", TOKEN, "--discovery-token-ca-cert-hash", PIN, "--cluster-kubeconfig", "k", "--dir", tmp_path)
    said = karmadad("register", "127.0.0.1:1", *usual, "--cluster-name", "two", code=1).stderr
    assert "is not from a registration of this member" in said
