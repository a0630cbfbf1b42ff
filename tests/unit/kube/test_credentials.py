"""Reading kubeconfigs and running their plugins."""

import json
import os
import signal
import sys
import tempfile
from datetime import UTC, datetime

import anyio
import pytest
import yaml

from karmadad.kube import credentials as module
from karmadad.kube.access import Login, Tls
from karmadad.kube.credentials import InClusterCredentials, KubeconfigCredentials, TokenCredentials
from karmadad.kube.errors import CredentialsError, CredentialsTimeout
from karmadad.kube.kubeconfig import usual_kubeconfigs
from karmadad.local.pki import Authority, write_kubeconfig

pytestmark = pytest.mark.anyio

SERVER = "https://127.0.0.1:6443"
EXEC_V1 = "client.authentication.k8s.io/v1"


def kubeconfig(user=None, **cluster):
    cluster = {"server": SERVER, **{key.replace("_", "-"): value for key, value in cluster.items()}}
    return {
        "current-context": "main",
        "contexts": [{"name": "main", "context": {"cluster": "c", "user": "u"}}, {"name": "odd", "context": 7}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
    }


@pytest.fixture
def saved(tmp_path):
    def save(config, **options):
        path = tmp_path / "kubeconfig"
        path.write_text(config if isinstance(config, str) else yaml.safe_dump(config))
        return KubeconfigCredentials(path, **options)

    return save


def plugin(code, **fields):
    return {"exec": {"apiVersion": EXEC_V1, "command": sys.executable, "args": ["-c", code], "env": None, **fields}}


def counting_plugin(path, **status):
    """A plugin whose token is the number of times that it has run."""
    return plugin(
        f"import json; runs = open({str(path)!r}, 'a'); runs.write('x');"
        f"print(json.dumps({{'apiVersion': {EXEC_V1!r}, 'status': {{'token': str(runs.tell()), **{status!r}}}}}))"
    )


async def token_of(credentials):
    return dict((await credentials.access()).headers)["Authorization"].removeprefix("Bearer ")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_files_read_the_same_however_they_were_saved(tmp_path, encoding):
    (tmp_path / "token").write_text("abc\n", encoding, newline="\r\n")
    (tmp_path / "config").write_text(yaml.safe_dump(kubeconfig({"tokenFile": "token"})), encoding, newline="\r\n")
    assert await token_of(KubeconfigCredentials(tmp_path / "config")) == "abc"


async def test_an_oidc_id_token_is_used_as_it_is(saved):
    assert await token_of(saved(kubeconfig({"auth-provider": {"name": "oidc", "config": {"id-token": "id"}}}))) == "id"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", "not a kubeconfig"),
        ("users: [hunter2", "invalid YAML"),
        ({"contexts": 3}, "contexts must be a list"),
        ({**kubeconfig(), "current-context": ""}, r"no current-context is set \(contexts: main, odd\)"),
        ({**kubeconfig(), "current-context": "gone"}, "no context is named 'gone'"),
        (kubeconfig({"token": ["hunter2"]}), r"user 'u': Expected `str`.*token"),
        (kubeconfig({"token": "hunter2\nX: y"}), "line break"),
        (kubeconfig({"tokenFile": "absent"}), "cannot read tokenFile .*absent: No such file"),
        (kubeconfig({"client-key-data": "hunter2!"}), "client-key-data is not base64"),
        (kubeconfig({"client-certificate-data": "aGk="}), "not a matching, unencrypted PEM pair"),
        (kubeconfig({"auth-provider": {"name": "gcp"}}), "use an exec plugin"),
        (kubeconfig({"auth-provider": {"name": "oidc", "config": {"refresh-token": "hunter2"}}}), "needs an id-token"),
        (kubeconfig(certificate_authority_data="aGk="), "not a PEM certificate"),
        (kubeconfig(proxy_url="socks4://me:hunter2@localhost:1080"), "must be an http, https or socks5 URL"),
        (kubeconfig(proxy_url="socks5://me:hunter2ä@localhost"), "must be ASCII"),
        (kubeconfig(proxy_url=f"socks5://me:{'hunter2' * 37}@localhost"), "up to 255 bytes"),
        (kubeconfig(proxy_url="http://me:hunter2€@localhost"), "must be Latin-1"),
        (kubeconfig(proxy_url="http://m%3Ae:hunter2@localhost"), "no colon in the user"),
        (kubeconfig(proxy_url="http://me:hunter2@proxy..invalid"), "must be an http, https or socks5 URL"),
        (kubeconfig(server="https://cluster..invalid"), "the server must be a URL"),
        (kubeconfig(server="https://cluster\0.invalid"), "the server must be a URL"),
        *[
            (kubeconfig(tls_server_name=name), "tls-server-name must be a host name")
            for name in (".", ".invalid", "cluster..invalid", "cluster\0.invalid", "a" * 64)
        ],
        (kubeconfig(server="ftp://localhost"), "the server must be a URL"),
        (kubeconfig({"token": "hunter2"}, server="http://cluster.invalid"), "plain http"),
    ],
)
def test_a_bad_kubeconfig_is_one_line_with_the_file_and_no_secret(saved, tmp_path, config, cause):
    credentials = saved(config)
    with pytest.raises(CredentialsError, match=cause) as caught:
        credentials.check()
    message = str(caught.value)
    assert str(tmp_path) in message
    assert "\n" not in message
    assert "hunter2" not in message


async def test_a_missing_file_fails_late_and_recovers(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "RECHECK", 0)
    credentials = KubeconfigCredentials(tmp_path / "kubeconfig")
    assert credentials.server == ""
    with pytest.raises(CredentialsError, match="No such file"):
        await credentials.access()
    saved(kubeconfig({"token": "abc"}))
    assert (await token_of(credentials), credentials.server) == ("abc", SERVER)


async def test_only_a_real_change_makes_a_new_access(saved, monkeypatch):
    monkeypatch.setattr(module, "RECHECK", 0)
    credentials = saved(kubeconfig({"token": "one"}))
    first = await credentials.access()
    saved({**kubeconfig({"token": "one"}), "preferences": {}})
    assert await credentials.access() is first
    saved(kubeconfig({"token": "three"}))
    assert await token_of(credentials) == "three"
    assert (await credentials.access()).context is first.context


async def test_a_token_from_a_secret_is_updated_in_place():
    credentials = TokenCredentials(Login(SERVER, token="one"))
    first = await credentials.access()
    credentials.login = Login(SERVER, token="one")
    assert await credentials.access() is first
    credentials.login = Login(SERVER, token="two")
    assert await token_of(credentials) == "two"


@pytest.mark.parametrize("in_memory", [True, False])
def test_an_inline_key_leaves_no_file(tmp_path, monkeypatch, in_memory):
    authority = Authority(tmp_path, "ca")
    path = write_kubeconfig(tmp_path / "config", "c", SERVER, authority.certificate, authority.issue("me"))
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    if not in_memory:
        monkeypatch.delattr("os.memfd_create", raising=False)
    KubeconfigCredentials(path).check()
    assert list(temporary.iterdir()) == []


async def test_a_plugin_runs_once_for_all_and_again_after_a_401(saved, tmp_path):
    credentials = saved(kubeconfig(counting_plugin(tmp_path / "runs")))
    async with anyio.create_task_group() as tasks:
        for _ in range(5):
            tasks.start_soon(credentials.access)
    refused = await credentials.access()
    assert await token_of(credentials) == "1"
    credentials.reject(refused)
    assert await token_of(credentials) == "2"
    credentials.reject(refused)
    assert await token_of(credentials) == "2"


@pytest.mark.parametrize(("year", "tokens"), [(2001, ["1", "2"]), (2999, ["1", "1"])])
async def test_a_plugin_runs_again_when_its_token_expires(saved, tmp_path, monkeypatch, year, tokens):
    monkeypatch.setattr(module, "RECHECK", 0)
    expiry = datetime(year, 1, 1, tzinfo=UTC).isoformat()
    credentials = saved(kubeconfig(counting_plugin(tmp_path / "runs", expirationTimestamp=expiry)))
    assert [await token_of(credentials), await token_of(credentials)] == tokens


async def test_a_noisy_plugin_gets_its_environment_and_the_cluster(saved):
    code = (
        "import json, os, sys; sys.stderr.write('x' * 500_000);"
        "print(json.dumps({'apiVersion': os.environ['V'], 'status': {'token': os.environ['KUBERNETES_EXEC_INFO']}}))"
    )
    user = plugin(code, provideClusterInfo=True, env=[{"name": "V", "value": EXEC_V1}])
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "us"}}]
    request = json.loads(await token_of(saved(kubeconfig(user, extensions=extensions))))
    assert request["spec"] == {"interactive": False, "cluster": {"server": SERVER, "config": {"audience": "us"}}}


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        (plugin("raise SystemExit('log in first')"), "exited with status 1: log in first"),
        (plugin("print('hunter2')"), "did not print an ExecCredential"),
        (plugin(f"""print('{{"apiVersion": "{EXEC_V1}", "status": {{}}}}')"""), "neither a token nor a certificate"),
        (plugin("", command="./absent", installHint="Get it\nfirst."), "/absent is not installed. Get it first."),
        (plugin("", interactiveMode="Always"), "needs a terminal"),
    ],
)
async def test_a_failed_plugin_says_why(saved, user, cause):
    with pytest.raises(CredentialsError, match=cause) as caught:
        await saved(kubeconfig(user)).access()
    assert "hunter2" not in str(caught.value)


async def test_a_plugin_that_hangs_is_ended(saved):
    credentials = saved(kubeconfig(plugin("", command="sh", args=["-c", "sleep 600; true"])), plugin_timeout=0.2)
    with pytest.raises(CredentialsTimeout, match=r"did not finish in 0\.2s"):
        await credentials.access()


async def test_a_service_account_follows_its_token_file(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "RECHECK", 0)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    Authority(tmp_path, "ca")
    (tmp_path / "token").write_text("one")
    credentials = InClusterCredentials(tmp_path)
    assert (credentials.server, await token_of(credentials)) == ("https://[::1]:6443", "one")
    (tmp_path / "token").write_text("three")
    assert await token_of(credentials) == "three"


async def test_members_that_trust_the_same_roots_share_one_tls_context():
    one, two = [
        await TokenCredentials(Login(f"https://127.0.0.1:{port}", token=f"t{port}")).access() for port in (1, 2)
    ]
    lax = await TokenCredentials(Login(SERVER, Tls(insecure=True))).access()
    assert one.context is two.context
    assert (one.context.check_hostname, lax.context.check_hostname) == (True, False)


async def test_a_child_that_keeps_the_pipes_open_is_not_waited_for_and_not_ended(saved):
    credential = json.dumps({"apiVersion": EXEC_V1, "status": {"token": "%s"}})
    child = int(
        await token_of(
            saved(kubeconfig(plugin("", command="sh", args=["-c", f"sleep 600 & printf '{credential}' $!"])))
        )
    )
    os.kill(child, signal.SIGKILL)  # raises if it has gone


async def test_the_inline_token_serves_while_the_token_file_cannot_be_read(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "RECHECK", 0)
    credentials = saved(kubeconfig({"token": "inline", "tokenFile": "token"}))
    assert await token_of(credentials) == "inline"
    (tmp_path / "token").write_text("from-file")
    assert await token_of(credentials) == "from-file"
    (tmp_path / "token").write_text("")
    assert await token_of(credentials) == "inline"


async def test_in_a_list_of_kubeconfigs_the_first_entry_wins_whole_and_paths_follow_their_file(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "RECHECK", 0)
    whole = kubeconfig({"token": "last", "as": "somebody"}, server="https://127.0.0.1:3")
    parts = {
        "empty": "",
        "current": "current-context: other",
        "users/config": yaml.safe_dump({"users": kubeconfig({"tokenFile": "token"})["users"]}),
        "context": yaml.safe_dump({"contexts": [{"name": "other", "context": {"cluster": "c", "user": "u"}}]}),
        "whole": yaml.safe_dump(whole),
    }
    (tmp_path / "users").mkdir()
    for name, text in {**parts, "users/token": "first"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(["", *(str(tmp_path / name) for name in ("absent", *parts))]))
    credentials = KubeconfigCredentials(usual_kubeconfigs())
    assert (await credentials.access()).login == Login("https://127.0.0.1:3", token="first")
    (tmp_path / "context").write_text("contexts: [")
    with pytest.raises(CredentialsError, match=f"^{tmp_path}/context:1: invalid YAML"):
        await credentials.access()
