"""What a program may hand to `push` and `plan`: its sources and its callback."""

import io
import json
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from types import MappingProxyType

import anyio
import pytest
import yaml

import karmadad
from karmadad.config import Config
from karmadad.pusher import runs
from karmadad.pusher.results import PushError
from karmadad.pusher.sources import Kustomization, listed, parse, read_files
from tests.harness.builders import config_map

MAP = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"key": "é"}}
TEXT = yaml.safe_dump(MAP, allow_unicode=True)


def objects(sources):
    return [each.obj for each in parse(read_files(listed(sources)))]


def test_text_bytes_streams_and_mappings_give_the_same_object():
    for source in (TEXT, json.dumps(MAP), TEXT.encode(), io.StringIO(TEXT), MappingProxyType(MAP)):
        assert objects(source) == [MAP]
    assert objects(each for each in (TEXT, bytearray(TEXT.encode()))) == [MAP, MAP]


def test_a_model_is_read_as_its_own_client_would_send_it():
    from kubernetes_asyncio import client

    metadata = client.V1ObjectMeta(name="a", creation_timestamp=datetime(2020, 1, 2, tzinfo=UTC))
    model = client.V1ConfigMap(api_version="v1", kind="ConfigMap", metadata=metadata, data=MAP["data"])
    expected = MAP | {"metadata": {"name": "a", "creationTimestamp": "2020-01-02T00:00:00Z"}}
    assert objects([model, MAP | {"metadata": metadata}]) == [expected, expected]
    with pytest.raises(PushError, match="<object 1> is a V1ConfigMap without api_version and kind"):
        objects(client.V1ConfigMap(metadata=metadata))


@pytest.mark.parametrize(
    ("sources", "problem"),
    [
        (7, "source 1 is of type int; give a path"),
        ([MAP, None], "source 2 is of type NoneType"),
        ([[MAP]], "source 1 is of type list"),
        (Path("a\0b"), "source 1 is a path with a NUL"),
        (MAP | {"data": {1, 2}}, "<object 1> is not JSON"),
        ("a: b\n c: d\n", "<text 1>:2"),
        (io.TextIOWrapper(io.BytesIO(b"\xff"), "utf-8"), "cannot read source 1"),
    ],
)
def test_any_other_source_gets_a_clear_error(sources, problem):
    with pytest.raises(PushError, match=problem):
        objects(sources)


def test_an_async_callback_is_awaited_in_order_and_uses_none_of_the_timeout(pusher, namespace):
    seen, pauses = [], iter([60])

    async def note(copy):
        await anyio.sleep(next(pauses, 0))
        seen.append(copy.ref.kind)

    pusher.push(config_map("a", namespace), clusters=["member1"], timeout=30, on_progress=note)

    assert (seen[0], seen[-1]) == ("Namespace", "ConfigMap")


def test_the_error_of_an_async_callback_reaches_the_caller(pusher, namespace):
    async def fail(copy):
        raise LookupError("mine")

    with pytest.raises(LookupError, match="mine"):
        pusher.push(config_map("a", namespace), clusters=["member1"], on_progress=fail)


def test_rule_13_a_manifest_that_is_given_as_a_path_is_not_echoed():
    secret = {"apiVersion": "v1", "kind": "Secret", "stringData": {"pin": "hunter2"}}
    for source in (Path(yaml.safe_dump(secret)), json.dumps([secret]), json.dumps([secret] * 9)):
        with pytest.raises(PushError, match=r"^cannot read <not shown, [^>]*>: [A-Za-z ]+$"):
            objects(source)


@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        ({"timeout": "5m"}, "timeout is a number of seconds"),
        ({"clusters": "member1"}, "clusters is a list of names"),
        ({"forget": [1]}, "forget is a list of names"),
        ({"name": None}, "the name None must be"),
        ({"namespace": 7}, "the namespace 7 must be"),
        ({"config": "karmadad.yaml"}, "the config is of type str; give a Config"),
        ({"config": None, "contexts": ["a"], "kubeconfig": {"users": []}}, "kubeconfig is the path of a file"),
    ],
)
def test_an_argument_of_the_wrong_type_gets_a_clear_error(wrong, problem):
    with pytest.raises(PushError, match=problem):
        anyio.run(partial(runs.push, MAP, **{"config": Config(), **wrong}))


def test_a_kustomization_is_built_by_kustomize_where_there_is_no_kubectl(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(PushError, match="neither kubectl nor kustomize is on the PATH"):
        objects(Kustomization(tmp_path))

    program = tmp_path / "kustomize"
    program.write_text('#!/bin/sh\necho "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, args: [$1, $2]}"\n')
    program.chmod(0o755)
    assert objects(Kustomization(tmp_path))[0]["args"] == ["build", str(tmp_path)]


def test_a_kustomization_takes_only_a_path():
    with pytest.raises(PushError, match="takes the path of a folder, not int"):
        karmadad.Kustomization(5)
