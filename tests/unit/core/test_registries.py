import json
from datetime import UTC, datetime

import pytest

from karmadad.api.cluster import Cluster
from karmadad.api.meta import decode
from karmadad.api.resources import NODE, POD, SECRET
from karmadad.api.search import ResourceRegistry
from karmadad.core.gateway.packing import Packer
from karmadad.core.gateway.registries import Slice, slices_for, status_of
from tests.bench.pods import running_pod
from tests.harness.search import registry

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def resolve(_, kind):
    return {"Pod": POD, "Node": NODE, "Secret": SECRET}.get(kind)


def model(*kinds, **more):
    return decode(registry("any", *kinds, **more), ResourceRegistry)


def test_no_object_is_held_twice_and_no_secret_at_all():
    registries = [model("Pod", "Node", "Secret", "Absent", namespace="shop"), model("Pod", clusters=["a"])]
    a, b = (decode({"metadata": {"name": name}, "spec": {"syncMode": "Push"}}, Cluster) for name in "ab")
    assert slices_for(a, registries, resolve) == {Slice(POD), Slice(NODE)}
    assert slices_for(b, registries, resolve) == {Slice(POD, "shop"), Slice(NODE)}


@pytest.mark.parametrize(
    ("asked", "troubles", "reasons"),
    [
        (model("Pod"), {"a": ""}, ["Accepted", "Synced"]),
        (model("Pod"), {}, ["Accepted", "NoMembers"]),
        (model("Pod", "Absent"), {"a": "", "b": "down"}, ["UnknownKind", "MembersNotSynced"]),
        (model("Secret"), {"a": ""}, ["SecretsExcluded", "NoKinds"]),
        (model("Pod", backendStore={"openSearch": {"addresses": []}}), {"a": ""}, ["OpenSearchUnsupported", "Synced"]),
    ],
)
def test_the_status_says_what_is_not_served(asked, troubles, reasons):
    found = status_of(asked, resolve, troubles, NOW).conditions
    assert [each.reason for each in found] == reasons
    assert [each.status == "True" for each in found] == [reason in ("Accepted", "Synced") for reason in reasons]


def test_a_packed_object_comes_back_whole_but_for_what_is_trimmed():
    packer, pods = Packer({"origin": "a"}), [running_pod(number * 7, "shop") for number in range(20)]
    pods[0]["spec"]["large"] = "é" * 100_000  # more than a dictionary can hold
    pods[1]["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] = "{}"
    for pod, packed in zip(pods, [packer.pack(pod) for pod in pods], strict=True):
        del pod["metadata"]["managedFields"]
        pod["metadata"]["annotations"].pop("kubectl.kubernetes.io/last-applied-configuration", None)
        pod["metadata"]["annotations"]["origin"] = "a"
        assert json.loads(packer.unpack(packed)) == pod
