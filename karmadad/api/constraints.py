"""What the API server checks beyond each kind's shape, in place of Karmada's admission webhooks.

Plain schema keywords come first, and CEL is for rules that span fields. The server refuses a CRD whose CEL could cost
too much on the largest possible object, which is the only reason for each maxItems here. Bindings and Works are written
all the time, so they get no CEL at all.
"""

from karmadad.api import syntax
from karmadad.api.names import DNS_LABEL, MAX_CLUSTER_NAME_LENGTH
from karmadad.api.objects import Object
from karmadad.api.schema import Constraints

_LABEL_KEY = {"pattern": syntax.LABEL_KEY, "maxLength": 317, "allOf": [{"pattern": syntax.LABEL_KEY_LENGTH}]}
_LABEL_VALUE = {"pattern": syntax.LABEL_VALUE}
_AFFINITY_NAME = {"pattern": syntax.LABEL_KEY, "minLength": 1, "maxLength": 32}
_POINTER = {"pattern": syntax.JSON_POINTER}
_NOT_EMPTY = {"minLength": 1}
_NOT_NEGATIVE = {"minimum": 0}
_HOST_AND_PATH = "://[^/?#@ ]+(/[^?#]*)?$"


def _rules(*rules: tuple[str, str]) -> Object:
    """CEL rules, each given as a message and the expression that must hold."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for message, rule in rules]}


def _keyed_by(*keys: str) -> Object:
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(keys)}


def _unique(key: str) -> tuple[str, str]:
    """Uniqueness for a list whose order matters, which server-side apply must therefore not merge by key."""
    return f"{key} must be unique", f"self.all(a, self.exists_one(b, b.{key} == a.{key}))"


def _filled(field: str) -> str:
    """CEL for a string or list that is present and not empty."""
    return f"(has({field}) && size({field}) > 0)"


def _under(prefix: str, constraints: Constraints) -> dict[str, Object]:
    return {f"{prefix}.{path}": keywords for path, keywords in constraints.items()}


_AFFINITY = {
    "fieldSelector.matchExpressions[].key": {"enum": ["provider", "region", "zone"]},
    "fieldSelector.matchExpressions[].operator": {"enum": ["In", "NotIn"]},
}

# What a spread constraint groups by once the default is filled in; '' if it groups by a label.
_SPREAD_FIELD = f"(has(c.spreadByField) ? c.spreadByField : {_filled('c.spreadByLabel')} ? '' : 'cluster')"

_PLACEMENT = {
    **_under("clusterAffinity", _AFFINITY),
    **_under("clusterAffinities[]", _AFFINITY),
    **_under("clusterAffinities[].overflowAffinities[]", _AFFINITY),
    "clusterAffinities": {"maxItems": 256, **_rules(_unique("affinityName"))},
    "clusterAffinities[]": _rules(
        (
            "overflowAffinities needs a term that selects clusters itself",
            f"!{_filled('self.overflowAffinities')} || has(self.labelSelector) || has(self.fieldSelector)"
            f" || {_filled('self.clusterNames')} || {_filled('self.exclude')}",
        ),
        (
            "an affinityName in overflowAffinities must differ from the term's",
            "!has(self.overflowAffinities) || self.overflowAffinities.all(o, o.affinityName != self.affinityName)",
        ),
    ),
    "clusterAffinities[].affinityName": _AFFINITY_NAME,
    "clusterAffinities[].overflowAffinities": {"maxItems": 32, **_rules(_unique("affinityName"))},
    "clusterAffinities[].overflowAffinities[].affinityName": _AFFINITY_NAME,
    "clusterTolerations[].operator": _rules(("must be Equal or Exists", "self != 'Lt' && self != 'Gt'")),
    "spreadConstraints": {
        "maxItems": 64,
        **_rules(
            (
                "spreadByField must be unique",
                f"['cluster', 'region', 'zone', 'provider'].all(f, size(self.filter(c, {_SPREAD_FIELD} == f)) <= 1)",
            ),
            (
                "spreadByField region, zone and provider need a constraint with spreadByField cluster beside them",
                f"self.all(c, {_SPREAD_FIELD} == '') || self.exists(c, {_SPREAD_FIELD} == 'cluster')",
            ),
        ),
    },
    "spreadConstraints[]": _rules(
        (
            "spreadByField and spreadByLabel exclude each other",
            f"!has(self.spreadByField) || !{_filled('self.spreadByLabel')}",
        ),
        (
            "maxGroups must not be less than minGroups",
            "!has(self.maxGroups) || !has(self.minGroups) || self.maxGroups == 0 || self.maxGroups >= self.minGroups",
        ),
    ),
    "spreadConstraints[].minGroups": _NOT_NEGATIVE,
    "spreadConstraints[].maxGroups": _NOT_NEGATIVE,
    "replicaScheduling.weightPreference.staticWeightList[].weight": {"minimum": 1},
    **_under("replicaScheduling.bounds[].targetCluster", _AFFINITY),
    "replicaScheduling.bounds[]": _rules(
        ("max must not be less than min", "!has(self.min) || !has(self.max) || self.max >= self.min")
    ),
    "replicaScheduling.bounds[].min": _NOT_NEGATIVE,
    "replicaScheduling.bounds[].max": _NOT_NEGATIVE,
    "workloadAffinity": _rules(
        (
            "affinity and antiAffinity must differ in groupByLabelKey",
            "!has(self.affinity) || !has(self.antiAffinity)"
            " || self.affinity.groupByLabelKey != self.antiAffinity.groupByLabelKey",
        )
    ),
    "workloadAffinity.affinity.groupByLabelKey": _LABEL_KEY,
    "workloadAffinity.antiAffinity.groupByLabelKey": _LABEL_KEY,
}

PROPAGATION: Constraints = {
    "spec": _rules(
        (
            "preemption Always needs a name in every entry of resourceSelectors",
            f"self.preemption != 'Always' || self.resourceSelectors.all(s, {_filled('s.name')})",
        ),
        (
            "failover.application needs propagateDeps to be true",
            "!has(self.failover) || !has(self.failover.application) || self.?propagateDeps.orValue(false)"
            " || self.resourceSelectors.exists(s,"
            " s.apiVersion == 'multicluster.x-k8s.io/v1alpha1' && s.kind == 'ServiceImport')",
        ),
    ),
    "spec.resourceSelectors": {"minItems": 1},
    "spec.priority": {"default": 0},
    "spec.schedulerName": _rules(("cannot be changed", "self == oldSelf")),
    "spec.suspension": _rules(
        (
            "dispatching and dispatchingOnClusters exclude each other",
            "!self.?dispatching.orValue(false) || size(self.?dispatchingOnClusters.?clusterNames.orValue([])) == 0",
        )
    ),
    "spec.placement": _rules(
        (
            "clusterAffinity and clusterAffinities exclude each other",
            f"!has(self.clusterAffinity) || !{_filled('self.clusterAffinities')}",
        ),
        (
            "overflowAffinities needs replicaScheduling to be Divided, and Aggregated or with a dynamicWeight",
            f"!has(self.clusterAffinities) || !self.clusterAffinities.exists(t, {_filled('t.overflowAffinities')})"
            " || has(self.replicaScheduling) && self.replicaScheduling.replicaSchedulingType == 'Divided'"
            " && (self.replicaScheduling.?replicaDivisionPreference.orValue('') == 'Aggregated'"
            " || self.replicaScheduling.?weightPreference.?dynamicWeight.hasValue())",
        ),
    ),
    **_under("spec.placement", _PLACEMENT),
    "spec.failover.application": _rules(
        (
            "gracePeriodSeconds needs purgeMode Gracefully",
            "!has(self.gracePeriodSeconds) || self.purgeMode == 'Gracefully'",
        )
    ),
    "spec.failover.application.decisionConditions.tolerationSeconds": {"format": "int32", **_NOT_NEGATIVE},
    "spec.failover.application.gracePeriodSeconds": {"minimum": 1},
    "spec.failover.application.statePreservation.rules[].aliasLabelName": _LABEL_KEY,
    "spec.failover.cluster.statePreservation.rules[].aliasLabelName": _LABEL_KEY,
    "spec.failover.cluster.failbackSeconds": _NOT_NEGATIVE,
    "spec.rollout.progressDeadlineSeconds": {"minimum": 1},
    "spec.rollout.stages": {"maxItems": 128, **_rules(_unique("name"))},
    "spec.rollout.stages[].name": {"minLength": 1, "maxLength": 63},
    "spec.rollout.stages[].soakSeconds": _NOT_NEGATIVE,
    "spec.rollout.stages[].maxConcurrent": _NOT_NEGATIVE,
    **_under("spec.rollout.stages[].clusters", _AFFINITY),
}

# Karmada lets a lone fieldOverrider stand beside overrideRules, so stored policies may have one.
_ANY_OVERRIDER = " || ".join(
    _filled(f"self.overriders.{name}")
    for name in (
        "plaintext",
        "imageOverrider",
        "commandOverrider",
        "argsOverrider",
        "labelsOverrider",
        "annotationsOverrider",
    )
)

OVERRIDE: Constraints = {
    "spec": _rules(
        (
            "overrideRules and targetCluster exclude each other",
            f"!{_filled('self.overrideRules')} || !has(self.targetCluster)",
        ),
        (
            "overrideRules and overriders exclude each other",
            f"!{_filled('self.overrideRules')} || !has(self.overriders) || !({_ANY_OVERRIDER})",
        ),
    ),
    **_under("spec.targetCluster", _AFFINITY),
    **_under("spec.overrideRules[].targetCluster", _AFFINITY),
    **_under(
        "spec.overrideRules[].overriders",
        {
            "imageOverrider[].predicate.path": _POINTER,
            "fieldOverrider[]": _rules(
                ("needs exactly one of json and yaml", f"{_filled('self.json')} != {_filled('self.yaml')}")
            ),
            "fieldOverrider[].fieldPath": _POINTER,
            "fieldOverrider[].json[].subPath": _POINTER,
            "fieldOverrider[].yaml[].subPath": _POINTER,
        },
    ),
}

CLUSTER: Constraints = {
    "metadata": {
        "properties": {"name": {"type": "string", "maxLength": MAX_CLUSTER_NAME_LENGTH, "pattern": f"^{DNS_LABEL}$"}}
    },
    "spec": _rules(("zone and zones exclude each other", f"!{_filled('self.zone')} || !{_filled('self.zones')}")),
    "spec.apiEndpoint": {
        "maxLength": 2048,
        **_rules(
            (
                "must be a URL with a host and without user, query or fragment",
                f"self == '' || self.matches('^[A-Za-z][-+.A-Za-z0-9]*{_HOST_AND_PATH}')",
            )
        ),
    },
    "spec.proxyURL": {
        "maxLength": 2048,
        **_rules(("must be an http, https or socks5 URL", "self == '' || self.matches('^(?i)(https?|socks5)://.')")),
    },
    **_under("spec.secretRef", {"namespace": _NOT_EMPTY, "name": _NOT_EMPTY}),
    **_under("spec.impersonatorSecretRef", {"namespace": _NOT_EMPTY, "name": _NOT_EMPTY}),
    **_under("spec", dict.fromkeys(("provider", "region", "zone", "zones[]"), _LABEL_VALUE)),
    "spec.taints": _keyed_by("key", "effect"),
    "spec.taints[].key": _LABEL_KEY,
    "spec.taints[].value": _LABEL_VALUE,
    "spec.taints[].effect": {"enum": ["NoSchedule", "NoExecute"]},
    "spec.resourceModels": _keyed_by("grade"),
    "spec.resourceModels[].grade": _NOT_NEGATIVE,
    **_under("spec.resourceModels[].ranges[]", {end: {"pattern": syntax.QUANTITY} for end in ("min", "max")}),
}

TAINT_POLICY: Constraints = {"spec.taints": {"minItems": 1, **_keyed_by("key", "effect")}}

BINDING: Constraints = {
    "spec.components": _keyed_by("name"),
    "spec.components[].name": {"minLength": 1, "maxLength": 32},
    "spec.schedulePriority.priority": {"default": 0},
    "spec.placement.replicaScheduling.weightPreference.staticWeightList[].weight": {"minimum": 1},
    "spec.gracefulEvictionTasks[].reason": {"maxLength": 32, "pattern": "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$"},
    "spec.gracefulEvictionTasks[].message": {"maxLength": 1024},
}

REBALANCER: Constraints = {"spec.workloads": {"minItems": 1}}

_OPERATIONS = [
    "*",
    "InterpretReplica",
    "InterpretComponent",
    "ReviseReplica",
    "Retain",
    "InterpretStatus",
    "AggregateStatus",
    "InterpretHealth",
    "InterpretDependency",
]
_MATCH_LIST = {"minItems": 1, "maxItems": 512, **_rules(("* must stand alone", "size(self) == 1 || !('*' in self)"))}

WEBHOOKS: Constraints = {
    "webhooks": {"maxItems": 128, **_keyed_by("name")},
    **_under(
        "webhooks[]",
        {
            "name": {"maxLength": 253, "pattern": f"^{DNS_LABEL}([.]{DNS_LABEL}){{2,}}$"},
            "clientConfig": _rules(("needs exactly one of url and service", "has(self.url) != has(self.service)")),
            "clientConfig.url": {
                "maxLength": 2048,
                **_rules(
                    (
                        "must be an https URL with a host and without user, query or fragment",
                        f"self.matches('^https{_HOST_AND_PATH}')",
                    )
                ),
            },
            "clientConfig.service.namespace": _NOT_EMPTY,
            "clientConfig.service.name": _NOT_EMPTY,
            "clientConfig.service.path": {"pattern": "^(/.*)?$"},
            "clientConfig.service.port": {"minimum": 1, "maximum": 65535},
            "rules": {"maxItems": 128},
            **_under("rules[]", dict.fromkeys(("operations", "apiGroups", "apiVersions", "kinds"), _MATCH_LIST)),
            "rules[].operations[]": {"enum": _OPERATIONS},
            "rules[].apiVersions[]": _NOT_EMPTY,
            "rules[].kinds[]": _NOT_EMPTY,
            "timeoutSeconds": {"minimum": 1, "maximum": 30},
            "interpreterContextVersions": {
                "maxItems": 64,
                "x-kubernetes-list-type": "set",
                **_rules(("must include v1alpha1", "'v1alpha1' in self")),
            },
            "interpreterContextVersions[]": {"maxLength": 63, "pattern": "^[a-z]([-a-z0-9]*[a-z0-9])?$"},
        },
    ),
}
