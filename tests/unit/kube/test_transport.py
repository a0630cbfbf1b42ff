"""Which failures are tried again, and what reaches the wire."""

from contextlib import suppress

import anyio
import orjson
import pytest
import yaml
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from karmadad.api.resources import CONFIG_MAP, NAMESPACE, SECRET
from karmadad.kube import terminal, wire
from karmadad.kube.access import Login
from karmadad.kube.client import Client
from karmadad.kube.credentials import TokenCredentials
from karmadad.kube.errors import ApiError, InvalidName, KubeError, Unreachable
from karmadad.kube.retries import RetryTurns
from karmadad.runtime.informer import Informer, as_object
from tests.unit.kube.scripted import drop, failure, hang, item, page, running, scripted, serving

pytestmark = pytest.mark.anyio

OBJECT = item("a", 1)
WRITES = {
    "create": lambda client: client.create(CONFIG_MAP, OBJECT),
    "replace": lambda client: client.replace(CONFIG_MAP, OBJECT),
    "apply": lambda client: client.apply(CONFIG_MAP, OBJECT),
    "delete": lambda client: client.delete(CONFIG_MAP, "ns", "a", uid="u"),
}


async def test_a_dropped_read_is_not_sent_again_to_a_server_that_is_down():
    async with scripted(drop, {}) as (client, script):
        client.retry_turns = RetryTurns()
        await client.retry_turns.wait(0)
        assert not client.retry_turns.is_down
        await client.retry_turns.wait(0)
        with pytest.raises(Unreachable):
            await client.request("GET", "/")
    assert len(script.requests) == 1


async def test_a_throttled_write_is_sent_again_and_checked_each_time():
    checks, replies = [], []
    hooks = {"before_write": lambda: checks.append(1), "on_response": lambda *reply: replies.append(reply)}
    async with scripted(failure(429, Retry_After="0"), OBJECT, OBJECT, **hooks) as (client, _):
        assert await client.create(CONFIG_MAP, OBJECT) == OBJECT
        await client.get(CONFIG_MAP, "ns", "a")
    assert len(checks) == 2
    assert replies == [("POST", 429), ("POST", 200), ("GET", 200)]


@pytest.mark.parametrize(("code", "wait"), [(429, "3600"), (429, "soon"), (504, "0"), (500, "0")])
async def test_a_write_is_not_sent_again_past_its_deadline_or_if_it_may_have_happened(code, wait):
    async with scripted(failure(code, Retry_After=wait), OBJECT) as (client, script):
        with pytest.raises(ApiError) as caught:
            await client.create(CONFIG_MAP, OBJECT)
    assert (caught.value.code, len(script.requests)) == (code, 1)


async def test_a_get_on_a_stale_connection_is_sent_again():
    connections = []
    async with scripted(OBJECT, drop, OBJECT, on_connect=connections.append) as (client, _):
        assert [await client.get(CONFIG_MAP, "ns", "a") for _ in range(2)] == [OBJECT, OBJECT]
    assert connections == [False, True]


async def test_a_new_connection_is_announced_once_and_before_a_write_is_checked():
    calls = []
    hooks = {"on_connect": lambda _: calls.append("connect"), "before_write": lambda: calls.append("check")}
    async with scripted(OBJECT, OBJECT, drop, OBJECT, **hooks) as (client, _):
        for _ in range(4):
            with suppress(Unreachable):
                await client.create(CONFIG_MAP, OBJECT)
    assert calls == ["connect", "check", "check", "check", "connect", "check"]


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
async def test_a_write_on_a_stale_connection_is_not_sent_again(write):
    async with scripted(OBJECT, drop, OBJECT) as (client, script):
        await client.get(CONFIG_MAP, "ns", "a")
        with pytest.raises(Unreachable):
            await write(client)
    assert len(script.requests) == 2


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
async def test_before_write_stops_a_write(write):
    def refuse():
        raise LookupError

    async with scripted(OBJECT, before_write=refuse) as (client, script):
        with pytest.raises(LookupError):
            await write(client)
        await client.get(CONFIG_MAP, "ns", "a")
    assert [request.method for request in script.requests] == ["GET"]


async def test_a_silent_server_times_out():
    async with scripted(hang, timeout=0.1) as (client, _):
        with pytest.raises(Unreachable, match=r"did not answer in 0\.1s"):
            await client.get(CONFIG_MAP, "ns", "a")


async def test_a_redirect_is_not_followed():
    async with scripted(web.Response(status=307, headers={"Location": "/elsewhere"}), OBJECT) as (client, script):
        with pytest.raises(ApiError, match="307"):
            await client.get(CONFIG_MAP, "ns", "a")
    assert len(script.requests) == 1


async def test_a_web_page_is_not_mistaken_for_an_object():
    async with scripted(web.Response(text="<html>")) as (client, _):
        with pytest.raises(KubeError, match="is it a Kubernetes API server"):
            await client.get(CONFIG_MAP, "ns", "a")


async def test_no_request_waits_behind_a_backlog():
    async with scripted(*[hang] * 120, OBJECT) as (client, script), anyio.create_task_group() as tasks:
        for _ in range(120):
            tasks.start_soon(client.get, CONFIG_MAP, "ns", "a")
        while len(script.requests) < 120:  # noqa: ASYNC110
            await anyio.sleep(0.01)
        assert await client.get(CONFIG_MAP, "ns", "a") == OBJECT
        tasks.cancel_scope.cancel()


async def test_a_list_goes_past_empty_pages_and_starts_over_in_one_piece_when_its_snapshot_expires():
    steps = page(5, more="x"), page(5, item("old", 1), more="y"), failure(410), page(9, item("new", 8))
    async with scripted(*steps) as (client, script):
        found = await client.list(CONFIG_MAP, labels="a")
    assert found == [{**item("new", 8), "apiVersion": "v1", "kind": "ConfigMap"}]
    assert [request.query.get("continue") for request in script.requests] == [None, "x", "y", None]
    assert dict(script.requests[-1].query) == {"labelSelector": "a"}


async def test_an_informer_keeps_nothing_from_an_expired_snapshot():
    steps = page(5, item("deleted", 1), item("kept", 2), more="x"), failure(410), page(9, item("kept", 2))
    async with scripted(*steps) as (client, _):
        informer = Informer(client, CONFIG_MAP, as_object)
        async with running(informer.run):
            await informer.synced.wait()
    assert ([each["metadata"]["name"] for each in informer.values()], informer.error) == (["kept"], "")


async def test_a_pause_longer_than_the_timeout_is_named_in_the_error():
    async with scripted(failure(429, "TooManyRequests", Retry_After="120")) as (client, _):
        with pytest.raises(ApiError, match="asks for a pause of 120s") as caught:
            await client.get(CONFIG_MAP, "ns", "a")
    assert caught.value.retry_after == 120


def warned(*texts, **reply):
    return web.json_response(OBJECT, headers=[("Warning", text) for text in texts], **reply)


async def test_each_warning_reaches_the_user_once_as_plain_text():
    first = warned(r'299 - "a, \"b\"", 299 - "c" "Sat, 25 Aug 2012 23:34:45 GMT"', '110 cache "stale"', "nonsense")
    printed = []
    async with scripted(first, warned('299 - "c"', '299 - "d\x9b2J"', status=403)) as (client, _):
        with terminal.attended(printed.append), pytest.raises(ApiError):
            for _ in range(2):
                await client.get(CONFIG_MAP, "ns", "a")
    where = "(GET /api/v1/namespaces/ns/configmaps/a)"
    assert printed == [f'test: a, "b" {where}', f"test: c {where}", rf"test: d\x9b2J {where}"]


async def test_rule_13_a_warning_about_a_secret_is_logged_without_its_text(caplog):
    async with scripted(warned('299 - "hunter2 is a weak password"')) as (client, _):
        await client.create(SECRET, OBJECT)
    assert caplog.messages == [
        "test: the server's warning is withheld, as it may quote a Secret (POST /api/v1/namespaces/ns/secrets)"
    ]


@given(st.lists(st.text(min_size=1).filter(str.isprintable)))
def test_any_warnings_in_one_header_are_read_back(texts):
    quoted = (text.replace("\\", "\\\\").replace('"', '\\"') for text in texts)
    assert wire.warnings([", ".join(f'299 - "{text}"' for text in quoted)]) == texts


async def test_lines_of_any_length_are_put_together():
    lines = [b"a", b"b" * 6_000_000, b"c", b"unfinished"]
    async with scripted(web.Response(body=b"\n".join(lines))) as (client, _), client.stream("/log") as stream:
        received = []
        while batch := await stream.read_lines():
            received += batch
    assert received == lines


async def test_a_proxy_gets_its_headers_and_its_password_stays_out_of_errors():
    async with serving(web.Response(status=407)) as proxy:
        url = proxy.url.replace("//", "//me:hunter2@")
        login = Login("https://127.0.0.1:6443", token="token", proxy_url=url, proxy_headers=(("X-Tenant", "blue"),))
        async with Client(TokenCredentials(login), name="test") as client:
            with pytest.raises(Unreachable, match="the proxy answered 407") as caught:
                await client.request("GET", "/version")
    (request,) = proxy.requests
    assert (request.method, request.headers["X-Tenant"]) == ("CONNECT", "blue")
    assert "Authorization" not in request.headers
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("name", ["", ".", "..", "a/status", "a%2Fb"])
def test_a_name_that_would_address_something_else_is_refused(name):
    with pytest.raises(InvalidName):
        wire.object_path(NAMESPACE, "", name)
    with pytest.raises(InvalidName):
        wire.object_path(CONFIG_MAP, name, "a")


@given(st.text(st.characters(codec="utf-8") | st.sampled_from("\x7f\x85\x9f\u2028\u2029\ufeff\ufffe\uffff")))
def test_an_apply_reads_the_same_as_yaml_and_as_json(text):
    data = wire.encode_for_apply({"value": text})
    assert yaml.load(data, yaml.CSafeLoader) == orjson.loads(data) == {"value": text}
