import pytest
from hypothesis import given
from hypothesis import strategies as st

from karmadad.api import wellknown
from karmadad.api.binding import Binding, Dependency
from karmadad.api.meta import LabelSelector, decode
from karmadad.core.matching import dependencies
from tests.harness.builders import config_map, manifest


def needs(name="", namespace="shop", labels=None):
    selector = None if labels is None else LabelSelector(match_labels=labels)
    return Dependency(api_version="v1", kind="ConfigMap", namespace=namespace, name=name, label_selector=selector)


def binding(annotation=None, namespace="shop", **spec):
    annotations = {} if annotation is None else {wellknown.DEPENDENCIES: annotation}
    metadata = {"name": "nginx-deployment", "namespace": namespace, "uid": "uid-1", "annotations": annotations}
    resource = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "nginx", "namespace": namespace}
    return decode({"metadata": metadata, "spec": {"resource": resource, **spec}}, Binding)


@given(st.lists(st.text(min_size=1, max_size=3)))
def test_the_annotation_reads_back_whatever_the_order_and_repeats(names):
    annotation = dependencies.annotation_for(map(needs, names))

    assert sorted(each.name for each in dependencies.dependencies_of(binding(annotation))) == sorted(set(names))
    assert dependencies.annotation_for(map(needs, reversed(names * 2))) == annotation


def test_the_annotation_is_spelt_as_karmada_spells_it():
    expected = '[{"apiVersion":"v1","kind":"ConfigMap","namespace":"shop","name":"settings"}]'
    assert dependencies.annotation_for([needs("settings")]) == expected
    assert dependencies.annotation_for([]) is None


@pytest.mark.parametrize("text", ["", "[", "{}", "null", '[{"kind": 1}]'])
def test_a_malformed_annotation_lists_nothing(text):
    assert dependencies.dependencies_of(binding(text)) == []


def test_an_annotation_that_nests_too_deeply_lists_nothing():
    assert dependencies.dependencies_of(binding('[{"unknown":' + "[" * 100_000)) == []


def test_a_workload_reaches_no_further_than_its_namespace():
    annotation = dependencies.annotation_for([needs("own"), needs("theirs", "bank"), needs("global", "")])

    assert dependencies.dependencies_of(binding(annotation)) == [needs("own")]
    assert dependencies.dependencies_of(binding(annotation, namespace="")) == []


@pytest.mark.parametrize(
    ("dependency", "selected"),
    [
        (needs("settings"), True),
        (needs("other"), False),
        (needs("settings", "bank"), False),
        (needs("settings", labels={"team": "b"}), True),  # the name wins
        (needs(labels={"team": "a"}), True),
        (needs(labels={"team": "b"}), False),
        (needs(namespace="bank", labels={"team": "a"}), False),
        (needs(), False),
    ],
)
def test_what_a_dependency_selects(dependency, selected):
    assert dependencies.selects(dependency, config_map("settings", "shop", labels={"team": "a"})) == selected
    assert not dependencies.selects(dependency, manifest("v1", "Secret", "settings", "shop", labels={"team": "a"}))


def test_a_dependency_is_required_wherever_a_copy_may_still_run():
    parent = binding(
        clusters=[{"name": "c", "replicas": 2}],
        gracefulEvictionTasks=[{"fromCluster": "b", "producer": "TaintManager", "reason": "TaintUntolerated"}],
        departures=[{"cluster": "a", "since": "2026-01-01T12:00:00Z"}],
    )
    entry = dependencies.required_by(parent)

    assert (entry.namespace, entry.name) == ("shop", "nginx-deployment")
    assert [(each.name, each.replicas) for each in entry.clusters] == [("a", 0), ("b", 0), ("c", 0)]
    assert dependencies.depended_by_labels([parent]) == {"resourcebinding.karmada.io/depended-by-9999686d6": "uid-1"}


def test_a_dependency_overwrites_or_is_preserved_if_any_parent_is():
    plain, bold, kept = binding(), binding(conflictResolution="Overwrite"), binding(preserveResourcesOnDeletion=True)

    def inherited(*parents):
        spec = dependencies.inherit(bold.spec, parents)
        return spec.conflict_resolution, spec.preserve_resources_on_deletion, dependencies.disagree(parents)

    assert inherited(plain, plain) == ("Abort", False, False)
    assert inherited(plain, bold) == ("Overwrite", False, True)
    assert inherited(plain, kept) == ("Abort", True, True)
    # The last parent's word must outlast it, since it says how the copies are to go.
    assert dependencies.inherit(kept.spec, []) == kept.spec
