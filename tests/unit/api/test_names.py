import json
import re
import uuid
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from karmadad.api import names
from karmadad.api.objects import Ref

NGINX = Ref("apps", "Deployment", "default", "nginx")
HOST = json.loads((Path(__file__).parents[2] / "cases/takeover.json").read_bytes())["host"]


@pytest.mark.parametrize(
    ("ref", "binding", "work"),
    [
        (NGINX, "nginx-deployment", "nginx-687f7fb96f"),
        (Ref("", "Namespace", "", "test"), "test-namespace", "test-69fd499b4c"),
        (Ref("rbac", "ClusterRole", "", "system:Foo"), "system.foo-clusterrole", "system.foo-5f7d88f69"),
    ],
)
def test_karmadas_names(ref, binding, work):
    assert (names.binding_name(ref), names.work_name(ref)) == (binding, work)


def test_karmadas_hash():
    assert names.fnv1a("default-nginx-deployment") == 2439396529
    assert names.depended_by_label("default", "nginx-deployment") == "resourcebinding.karmada.io/depended-by-5bdc5c4dcf"


def test_the_works_that_karmada_stored_keep_their_names():
    stored = {obj["metadata"]["name"]: obj["spec"]["workload"]["manifests"] for obj in HOST if obj["kind"] == "Work"}
    assert [names.work_name(Ref.of(manifest)) for (manifest,) in stored.values()] == list(stored) != []


@pytest.mark.parametrize("name_of", [names.binding_name, names.work_name])
class TestEitherName:
    @given(name=st.text(min_size=1) | st.text("ab-.:", min_size=230, max_size=253), disambiguate=st.booleans())
    def test_is_a_valid_object_name(self, name_of, name, disambiguate):
        result = name_of(NGINX._replace(name=name), disambiguate=disambiguate)
        assert len(result) <= 253
        assert re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*", result)

    @pytest.mark.parametrize("pair", [("a" * 252 + "b", "a" * 252 + "c"), ("a_b", "a b")])
    def test_survives_cutting_and_cleaning(self, name_of, pair):
        assert len({name_of(NGINX._replace(name=name)) for name in pair}) == 2

    @pytest.mark.parametrize("twin", [NGINX._replace(group="example.com"), NGINX._replace(name="NGINX")])
    def test_can_be_told_from_a_twins(self, name_of, twin):
        assert name_of(twin) == name_of(NGINX)
        assert len({name_of(NGINX), name_of(NGINX, disambiguate=True), name_of(twin, disambiguate=True)}) == 3


def test_a_name_that_just_fits_is_left_alone():
    assert names.binding_name(NGINX._replace(name="a" * 242)) == "a" * 242 + "-deployment"


def test_derived_ids_are_uuids_of_the_separate_parts():
    assert uuid.UUID(names.derived_id("a", "bc")).version == 5
    assert names.derived_id("a", "bc") != names.derived_id("ab", "c")


def test_namespaces_and_cluster_names():
    assert names.cluster_of(names.execution_namespace("edge")) == "edge"
    assert names.cluster_of("edge") is None
    assert [names.is_reserved_namespace(name) for name in ("karmada-es-a", "karmada-system", "shop")] == [1, 1, 0]
    assert [names.is_cluster_name(name) for name in ("a" * 48, "a" * 49, "a.b", "a\n", "")] == [1, 0, 0, 0, 0]
