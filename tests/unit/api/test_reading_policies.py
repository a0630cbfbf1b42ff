import pytest

from karmadad.api.defaults import with_defaults
from karmadad.api.lint import problems
from karmadad.api.meta import decode, to_object
from karmadad.api.override import OverridePolicy
from karmadad.api.policy import PropagationPolicy

SECRETS = {"apiVersion": "v1", "kind": "Secret"}
SPREAD = [{"maxGroups": 2}]


def propagation(namespace="shop", **spec):
    obj = {"metadata": {"namespace": namespace}, "spec": {"resourceSelectors": [SECRETS], **spec}}
    return decode(obj, PropagationPolicy)


def override(**spec):
    return decode({"metadata": {"namespace": "shop"}, "spec": spec}, OverridePolicy)


def overriding(**overriders):
    return override(overrideRules=[{"overriders": overriders}])


def selecting(**selector):
    return propagation(resourceSelectors=[{**SECRETS, "labelSelector": selector}])


def defaulted(policy):
    assert with_defaults(with_defaults(policy)) == with_defaults(policy)
    return to_object(with_defaults(policy))["spec"]


def test_selectors_default_to_the_policys_namespace():
    for policy in (propagation(), override(resourceSelectors=[SECRETS])):
        assert defaulted(policy)["resourceSelectors"] == [{**SECRETS, "namespace": "shop"}]
    assert defaulted(propagation(namespace="")) == {"resourceSelectors": [SECRETS], "placement": {}}


def test_a_service_import_propagates_its_dependencies():
    selector = {"apiVersion": "multicluster.x-k8s.io/v1alpha1", "kind": "ServiceImport"}
    assert defaulted(propagation(resourceSelectors=[SECRETS, selector]))["propagateDeps"] is True


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ({}, {"replicaDivisionPreference": "Weighted"}),
        ({"replicaDivisionPreference": "Aggregated"}, {}),
        ({"replicaSchedulingType": "Duplicated"}, {}),
    ],
)
def test_divided_means_weighted(given, added):
    placement = defaulted(propagation(placement={"replicaScheduling": given}))["placement"]
    assert placement["replicaScheduling"] == given | added


def test_spread_defaults():
    given = [{}, {"spreadByLabel": "rack", "minGroups": 2}]
    assert defaulted(propagation(placement={"spreadConstraints": given}))["placement"]["spreadConstraints"] == [
        {"spreadByField": "cluster", "minGroups": 1},
        given[1],
    ]


@pytest.mark.parametrize(
    ("given", "grace"), [({}, 600), ({"gracePeriodSeconds": 5}, 5), ({"purgeMode": "Never"}, None)]
)
def test_the_grace_period(given, grace):
    policy = with_defaults(propagation(failover={"application": {"decisionConditions": {}, **given}}))
    assert policy.spec.failover.application.grace_period_seconds == grace


def weighing(cluster):
    weights = {"staticWeightList": [{"targetCluster": cluster, "weight": 1}]}
    return propagation(placement={"replicaScheduling": {"weightPreference": weights}})


@pytest.mark.parametrize(
    "policy",
    [
        propagation(),
        propagation(namespace="", resourceSelectors=[{**SECRETS, "namespace": "other"}]),
        propagation(placement={"spreadConstraints": SPREAD}),
        propagation(
            placement={"spreadConstraints": SPREAD, "replicaScheduling": {"replicaDivisionPreference": "Aggregated"}}
        ),
        propagation(failover={"cluster": {}}),
        selecting(matchLabels={"example.com/a": ""}, matchExpressions=[{"key": "b", "operator": "Exists"}]),
        weighing({"fieldSelector": {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}}),
        override(overrideRules=[{"overriders": {}}], overriders={}),
        overriding(plaintext=[{"path": "/a", "operator": "remove"}]),
    ],
)
def test_a_sound_policy_has_no_problems(policy):
    assert problems(policy) == []


SELECTOR = "spec.resourceSelectors[0].labelSelector"
RULE = "spec.overrideRules[0].overriders"
FIELD = {"fieldPath": "/a", "json": [{"subPath": "/b", "operator": "remove"}]}


@pytest.mark.parametrize(
    ("policy", "field"),
    [
        (propagation(resourceSelectors=[{**SECRETS, "namespace": "other"}]), "spec.resourceSelectors[0].namespace"),
        (selecting(matchLabels={"a b": "c"}), f"{SELECTOR}.matchLabels"),
        (selecting(matchLabels={"a": "c\n"}), f"{SELECTOR}.matchLabels"),
        (selecting(matchExpressions=[{"key": "a", "operator": "Is"}]), f"{SELECTOR}.matchExpressions[0]"),
        (selecting(matchExpressions=[{"key": "a", "operator": "In"}]), f"{SELECTOR}.matchExpressions[0]"),
        (selecting(matchExpressions=[{"key": "-", "operator": "Exists"}]), f"{SELECTOR}.matchExpressions[0]"),
        (
            weighing({"fieldSelector": {"matchExpressions": [{"key": "city", "operator": "In"}]}}),
            "spec.placement.replicaScheduling.weightPreference.staticWeightList[0].targetCluster.fieldSelector"
            ".matchExpressions[0]",
        ),
        (
            propagation(placement={"spreadConstraints": SPREAD, "replicaScheduling": {}}),
            "spec.placement.spreadConstraints",
        ),
        (propagation(association=True), "spec.association"),
        (override(overrideRules=[{"overriders": {}}], overriders={"fieldOverrider": [FIELD]}), "spec.overriders"),
        (overriding(plaintext=[{"path": "spec", "operator": "remove"}]), f"{RULE}.plaintext[0].path"),
        (
            overriding(annotationsOverrider=[{"operator": "add", "value": {"a": "b" * 256 * 1024}}]),
            f"{RULE}.annotationsOverrider[0].value",
        ),
        (override(overriders={"fieldOverrider": [{"fieldPath": "/a"}]}), "spec.overriders.fieldOverrider[0].json"),
        (
            override(overriders={"fieldOverrider": [{**FIELD, "fieldPath": "a"}]}),
            "spec.overriders.fieldOverrider[0].fieldPath",
        ),
        (
            override(overriders={"fieldOverrider": [{**FIELD, "json": [{"subPath": "/b", "operator": "add"}]}]}),
            "spec.overriders.fieldOverrider[0].json[0].value",
        ),
    ],
)
def test_a_problem_starts_with_its_field(policy, field):
    assert [problem.split()[0] for problem in problems(policy)] == [field]
