import gc
import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from karmadad.api import conditions
from karmadad.api.binding import Binding
from karmadad.api.cluster import Cluster, ClusterSpec
from karmadad.api.meta import InvalidObject, decode, to_object
from karmadad.api.override import OverridePolicy
from karmadad.api.policy import PropagationPolicy
from karmadad.api.work import Work, pack, unpack

MODELS = {
    "Cluster": Cluster,
    "PropagationPolicy": PropagationPolicy,
    "ClusterPropagationPolicy": PropagationPolicy,
    "OverridePolicy": OverridePolicy,
    "ResourceBinding": Binding,
    "ClusterResourceBinding": Binding,
    "Work": Work,
}
HOST = json.loads((Path(__file__).parents[2] / "cases/takeover.json").read_bytes())["host"]
STORED = [obj for obj in HOST if obj["kind"] in MODELS]
DEFAULTS = {
    "conflictResolution": "Abort",
    "preemption": "Never",
    "preserveResourcesOnDeletion": False,
    "priority": 0,
    "schedulerName": "default-scheduler",
    "replicaSchedulingType": "Divided",
}


def lost(stored, written):
    """The (key, value) pairs that were stored and not written. Any other difference fails."""
    if isinstance(stored, dict):
        assert written.keys() <= stored.keys()
        for key, value in stored.items():
            yield from lost(value, written[key]) if key in written else [(key, value)]
    elif isinstance(stored, list):
        for pair in zip(stored, written, strict=True):
            yield from lost(*pair)
    else:
        assert written == stored


@pytest.mark.parametrize("obj", STORED, ids=lambda obj: f"{obj['kind']}-{obj['metadata']['name']}")
def test_what_karmada_stored_round_trips(obj):
    model = decode(obj, MODELS[obj["kind"]])
    written = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], **to_object(model)}
    assert [(key, value) for key, value in lost(obj, written) if value not in ({}, DEFAULTS.get(key))] == []
    assert decode(written, type(model)) == model
    assert not gc.is_tracked(model)


def test_unknown_fields_are_ignored():
    assert decode({"syncMode": "Push", "colour": "red"}, ClusterSpec) == ClusterSpec(sync_mode="Push")


def test_fields_with_acronyms_keep_their_spelling():
    spec = {"syncMode": "Pull", "proxyURL": "http://proxy", "insecureSkipTLSVerification": True}
    assert to_object(decode(spec, ClusterSpec)) == spec


def test_null_means_absent_except_in_free_form_values():
    patch = {"path": "/a", "operator": "add", "value": {"b": None}}
    obj = {"metadata": {"labels": None}, "spec": {"resourceSelectors": None, "overriders": {"plaintext": [patch]}}}
    assert to_object(decode(obj, OverridePolicy))["spec"] == {"overriders": {"plaintext": [patch]}}


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({}, "resourceSelectors"),
        ({"resourceSelectors": [], "priority": "high"}, "spec.priority"),
        ({"resourceSelectors": [], "preemption": "Maybe"}, "spec.preemption"),
        ({"resourceSelectors": [{"apiVersion": "v1", "kind": 1}]}, "spec.resourceSelectors[0].kind"),
    ],
)
def test_an_error_names_the_object_and_the_field(spec, field):
    obj = {"kind": "PropagationPolicy", "metadata": {"namespace": "shop", "name": "web"}, "spec": spec}
    with pytest.raises(InvalidObject, match=r"^PropagationPolicy shop/web is invalid") as caught:
        decode(obj, PropagationPolicy)
    assert f"`{field}`" in str(caught.value)


def test_a_manifest_must_be_an_object():
    with pytest.raises(InvalidObject, match="manifests"):
        decode({"spec": {"workload": {"manifests": ["text"]}}}, Work)


def test_packing_ignores_key_order():
    manifest = {"b": {"d": None, "c": "🚀"}, "a": [1]}
    assert pack(manifest) == pack({"a": [1], "b": {"c": "🚀", "d": None}}) != pack({"a": [1]})
    assert unpack(pack(manifest)) == manifest


def test_a_condition_moves_its_time_only_with_its_status():
    first, later = datetime(2030, 1, 1, tzinfo=UTC), datetime(2030, 1, 2, tzinfo=UTC)
    start = conditions.with_condition([], "Ready", True, "Up", "", first.replace(microsecond=7))
    start = conditions.with_condition(start, "Other", None, "Unsure", "", first)
    assert conditions.is_true(start, "Ready")
    assert conditions.find(start, "Other").status == "Unknown"
    assert conditions.find(start, "Missing") is None
    assert conditions.with_condition(start, "Ready", True, "Up", "", later) == start

    reworded, _ = conditions.with_condition(start, "Ready", True, "Fine", "new", later)
    assert (reworded.reason, reworded.message, reworded.last_transition_time) == ("Fine", "new", first)
    flipped, other = conditions.with_condition(start, "Ready", False, "Down", "", later)
    assert (flipped.status, flipped.last_transition_time, other) == ("False", later, start[1])
    assert not conditions.is_true([flipped, other], "Ready")
