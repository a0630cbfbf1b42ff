"""A merged view of scripted members, read over HTTP."""

import itertools
import json
from contextlib import asynccontextmanager

import aiohttp
import anyio
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer, TestClient

from karmadad.api.resources import POD
from karmadad.core.gateway.merging import CLUSTER, member_versions
from karmadad.kube.errors import ApiError, ConnectionCut, NotFound, Unreachable
from karmadad.server.gateway import answers, fanout, merged_list, merged_watch
from karmadad.server.gateway.merged import MergedView

pytestmark = pytest.mark.anyio

TABLE = {"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io,application/json"}


class ScriptedMember:
    """Its version is the number of pods that it has had added."""

    def __init__(self, *names, columns=("Name", "Age")):
        self.pods, self.columns, self.error, self.breaks = [], columns, None, False
        for name in names:
            self.add(name)

    def add(self, name):
        namespace = "hidden" if name.startswith("hidden") else "shop"
        owners = [{"name": "web", "uid": "the member's"}]
        self.pods.append(
            {
                "metadata": {
                    "name": name,
                    "namespace": namespace,
                    "ownerReferences": owners,
                    "resourceVersion": str(len(self.pods) + 1),
                }
            }
        )

    @asynccontextmanager
    async def stream(self, path, params, headers):
        if self.error:
            raise self.error
        chunks = self._answer(path.partition("/pods/")[2], params, "Table" in headers["Accept"])
        yield type("Body", (), {"read": lambda _: anext(chunks, b"")})()

    async def _answer(self, name, params, as_table):
        if name:
            if not (found := [pod for pod in self.pods if pod["metadata"]["name"] == name]):
                raise NotFound(404, "NotFound", "not found")
            yield json.dumps(found[0]).encode()
        elif "watch" in params:
            sent = int(params["resourceVersion"])
            while not self.error:
                for pod in self.pods[sent:]:
                    obj = self._list([pod], pod["metadata"], as_table) if as_table else pod
                    yield json.dumps({"type": "ADDED", "object": obj}).encode() + b"\n"
                    sent += 1
                await anyio.sleep(0.002)
        else:
            version, start = json.loads(params.get("continue", "null")) or (params.get("resourceVersion"), 0)
            version = int(version or 0) or len(self.pods)
            end = min(start + int(params.get("limit", version)), version)
            metadata = {"resourceVersion": str(version), "continue": json.dumps([version, end]) * (end < version)}
            data = json.dumps(self._list(self.pods[start:end], metadata, as_table), separators=(",", ":")).encode()
            for offset in range(0, len(data), 200):
                yield data[offset : offset + 200]
                if self.breaks and offset > len(data) / 2:
                    raise ConnectionCut("the connection to https://10.0.0.1 broke")

    def _list(self, pods, metadata, as_table):
        if not as_table:
            return {"kind": "PodList", "apiVersion": "v1", "metadata": metadata, "items": pods}
        cells = lambda pod: [pod["metadata"]["name"] if each == "Name" else each for each in self.columns]  # noqa: E731
        return {
            "kind": "Table",
            "apiVersion": "meta.k8s.io/v1",
            "metadata": metadata,
            "columnDefinitions": [{"name": each} for each in self.columns],
            "rows": [{"cells": cells(pod), "object": pod} for pod in pods],
        }


@pytest.fixture
def members():
    return {
        "a": ScriptedMember("a1", "hidden-a", "a2", "twin"),
        "b": ScriptedMember(),
        "c": ScriptedMember("c1", "dropped", "twin", columns=("Name", "New", "Age")),
    }


@pytest.fixture
async def client(members, monkeypatch):
    monkeypatch.setattr(merged_watch, "RECHECK", 0.01)

    async def visible(_, namespace):
        return namespace == "shop"

    async def adapt(cluster, obj):
        return None if obj["metadata"]["name"] == "dropped" else {**obj, "adapted": cluster}

    view = MergedView(
        lambda: members, "/api/v1/pods", POD, visible, "name one", adapt=adapt, owner_uid=lambda _, o: o["name"]
    )

    async def handle(request):
        try:
            return await view.serve(request, request.path[1:])
        except ApiError as error:
            return web.Response(status=error.code, text=error.message)

    async with TestClient(RawTestServer(handle), timeout=aiohttp.ClientTimeout(10)) as client:
        yield client


def where(obj):
    assert obj["metadata"]["ownerReferences"] == [{"name": "web", "uid": "web"}]
    assert obj["adapted"] == obj["metadata"]["annotations"][CLUSTER]
    return f"{obj['metadata']['annotations'][CLUSTER]}/{obj['metadata']['name']}"


async def listed(client, **params):
    return await (await client.get("/", params=params)).json()


async def event(response):
    return json.loads(await response.content.readline())


ALL = ["a/a1", "a/a2", "a/twin", "c/c1", "c/twin"]


@pytest.mark.parametrize("limit", [0, 1, 2, 4, 9])
async def test_pages_make_one_snapshot_in_order_of_member(client, members, limit):
    pages = [await listed(client, limit=limit)]
    members["c"].add("late")
    while token := pages[-1]["metadata"].get("continue"):
        pages.append(await listed(client, limit=limit, **{"continue": token}))
    assert [where(item) for page in pages for item in page["items"]] == ALL
    for page in pages:
        assert len(page["items"]) <= (limit or 5)
        assert member_versions(page["metadata"]["resourceVersion"]) == {"a": "4", "b": "0", "c": "3"}


@pytest.mark.parametrize(("headers", "code"), [({}, 410), (TABLE, 200)])
async def test_a_member_that_is_lost_between_pages_expires_all_but_a_table(client, members, headers, code):
    first = await (await client.get("/", params={"limit": 4}, headers=headers)).json()
    members["c"].error = Unreachable("down")
    second = await client.get("/", params={"continue": first["metadata"]["continue"]}, headers=headers)
    assert (second.status, "cluster c" in second.headers.get("Warning", await second.text())) == (code, True)


async def test_a_table_has_one_set_of_columns_and_the_cluster_last(client):
    table = await (await client.get("/", params={"includeObject": "None"}, headers=TABLE)).json()
    assert [column["name"] for column in table["columnDefinitions"]] == ["Name", "Age", "Cluster"]
    assert table["rows"][2:4] == [
        {"cells": ["twin", "Age", "a"], "object": None},
        {"cells": ["c1", "Age", "c"], "object": None},
    ]
    watch = await client.get("/", params={"watch": "1"}, headers=TABLE)
    tables = [(await event(watch))["object"] for _ in ALL]
    assert [bool(each["columnDefinitions"]) for each in tables] == [True, False, False, False, False]
    assert {len(each["rows"][0]["cells"]) for each in tables} == {len(tables[0]["columnDefinitions"])}
    watch.close()


async def test_a_selector_can_choose_members(client):
    assert [where(item) for item in (await listed(client, labelSelector=f"{CLUSTER}!=a"))["items"]] == ALL[3:]


async def test_no_members_make_an_empty_table(client, members):
    members.clear()
    table = await (await client.get("/", headers=TABLE)).json()
    assert (table["kind"], table["rows"], bool(table["metadata"]["resourceVersion"])) == ("Table", [], True)


async def test_a_member_that_is_down_costs_a_warning_that_gives_no_address(client, members):
    members["a"].error, members["b"] = Unreachable("https://10.0.0.1 refused"), "it is not ready"
    response = await client.get("/")
    assert [where(item) for item in (await response.json())["items"]] == ALL[3:]
    assert response.headers.getall("Warning") == [
        '299 - "cluster a is left out: it did not answer"',
        '299 - "cluster b is left out: it is not ready"',
    ]
    members["c"].error = ApiError(401, "Unauthorized", "Unauthorized")
    assert (await client.get("/")).status == 503


def answering(chunks):
    """Makes a member answer every read with what this gives."""

    async def answer(*_):
        for chunk in chunks():
            yield chunk if isinstance(chunk, bytes) else json.dumps(chunk).encode()

    return answer


def page_of(**metadata):
    item = {"metadata": {"name": "b1", "namespace": "shop", **metadata}}
    return lambda: [{"metadata": {"resourceVersion": "1"}, "items": [item]}]


ITEM = b'{"metadata":{"name":"b1","namespace":"shop"}},'
BAD_ANSWERS = {
    "an endless item": lambda: itertools.chain([b'{"items":[{"a":"'], itertools.repeat(b"x" * 1000)),
    "an endless page": lambda: itertools.chain([b'{"items":['], itertools.repeat(ITEM * 20)),
    "an owner with no name": page_of(ownerReferences=[{}]),
    "owners that are no list": page_of(ownerReferences=7),
    "annotations that are no map": page_of(annotations=[1]),
    "a version that is no text": lambda: [{"metadata": {"resourceVersion": [1]}, "items": []}],
    "a version that is too long": lambda: [{"metadata": {"resourceVersion": "1" * 100}, "items": []}],
    "items that are no objects": lambda: [{"metadata": {"resourceVersion": "1"}, "items": [7]}],
    "deep nesting": lambda: [b'{"items":[' + b'{"a":' * 3000 + b"1" + b"}" * 3000 + b"]}"],
}


@pytest.mark.parametrize("answer", BAD_ANSWERS)
async def test_a_huge_or_malformed_answer_fails_only_its_own_member(client, members, monkeypatch, answer):
    monkeypatch.setattr(answers, "MAX_ANSWER", 50_000)
    members["b"]._answer = answering(BAD_ANSWERS[answer])
    response = await client.get("/", params={"limit": 9})
    assert [where(item) for item in (await response.json())["items"]] == ALL
    assert "cluster b is left out: its answer is" in response.headers["Warning"]
    assert where(await (await client.get("/c1")).json()) == "c/c1"
    async with client.get("/", params={"watch": "true"}) as watch:
        assert sorted([where((await event(watch))["object"]) for _ in ALL]) == ALL


async def test_a_watch_does_not_hold_an_endless_line(client, members, monkeypatch):
    version = (await listed(client))["metadata"]["resourceVersion"]
    monkeypatch.setattr(answers, "MAX_ANSWER", 50_000)
    members["b"]._answer = answering(lambda: itertools.repeat(b"x" * 1000))
    async with client.get("/", params={"watch": "true", "resourceVersion": version}) as watch:
        assert "cluster b has dropped out" in (await event(watch))["object"]["message"]


@pytest.mark.parametrize("code", [400, 410, 422])
async def test_one_member_alone_cannot_refuse_a_new_list(client, members, code):
    version = (await listed(client))["metadata"]["resourceVersion"]
    members["b"].error = ApiError(code, "", "no")
    assert [where(item) for item in (await listed(client))["items"]] == ALL
    assert (await client.get("/", params={"resourceVersion": version})).status == code
    members["a"].error, members["c"] = members["b"].error, "it is not ready"
    assert (await client.get("/")).status == code


async def test_a_silent_member_is_not_waited_for(client, members, monkeypatch):
    async def silence(*_):
        yield await anyio.sleep_forever()

    monkeypatch.setattr(fanout, "SILENCE_TIMEOUT", 0.2)
    members["b"]._answer = silence
    assert "cluster b is left out" in (await client.get("/")).headers["Warning"]


@pytest.mark.parametrize("params", [{"limit": "-1"}, {"continue": "x"}, {"labelSelector": f"{CLUSTER} in ("}])
async def test_bad_parameters_are_refused(client, params):
    assert (await client.get("/", params=params)).status == 400


async def test_a_long_list_is_passed_on_as_it_arrives_and_never_looks_complete_if_it_is_not(
    client, members, monkeypatch
):
    monkeypatch.setattr(merged_list, "MAX_HELD", 100)
    for index in range(30):
        members["a"].add(f"more-{index}")
    assert len({where(item) for item in (await listed(client))["items"]}) == 35
    members["a"].breaks = True
    with pytest.raises(aiohttp.ClientError):
        await listed(client)


async def test_a_get_finds_the_one_member_that_has_the_name(client):
    pod = await (await client.get("/c1")).json()
    assert (where(pod), member_versions(pod["metadata"]["resourceVersion"])) == ("c/c1", {"c": "1"})
    assert (await client.get("/hidden-a")).status == 404
    twins = await client.get("/twin")
    assert (twins.status, await twins.text()) == (409, 'pods "twin" is in more than one cluster: a, c; name one')


async def test_a_watch_resumes_from_any_event(client, members):
    version = (await listed(client))["metadata"]["resourceVersion"]
    for cluster, name in [("a", "hidden-2"), ("a", "a3"), ("b", "b1"), ("c", "c2")]:
        members[cluster].add(name)
    seen = []
    for _ in range(3):
        async with client.get("/", params={"watch": "true", "resourceVersion": version}) as watch:
            obj = (await event(watch))["object"]
        seen.append(where(obj))
        version = obj["metadata"]["resourceVersion"]
    assert sorted(seen) == ["a/a3", "b/b1", "c/c2"]


async def test_a_watch_takes_in_a_member_that_recovers_and_expires_when_one_is_lost(client, members):
    members["c"].error = Unreachable("down")
    params = {"watch": "true", "sendInitialEvents": "true", "allowWatchBookmarks": "true"}
    async with client.get("/", params=params) as watch:
        assert "cluster c is left out" in watch.headers["Warning"]
        assert [where((await event(watch))["object"]) for _ in range(3)] == ALL[:3]
        assert (await event(watch))["object"]["metadata"]["annotations"] == {"k8s.io/initial-events-end": "true"}
        members["b"].error = Unreachable("down")  # the client holds nothing of it
        members["c"].error = None
        assert [where((await event(watch))["object"]) for _ in range(2)] == ALL[3:]
        members["a"].error = Unreachable("down")
        end = await event(watch)
        assert (end["type"], end["object"]["code"]) == ("ERROR", 410)
        assert "cluster a" in end["object"]["message"]
