"""A small company's fleet on an ordinary day, with a rollout that waits, a crashing service and an unplaced one."""

import json

from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, config_map, deployment, manifest, policy, service
from tests.harness.records import CLUSTER, condition
from tests.harness.waiting import eventually

MEMBERS = {"canary": "eu", "eu-central": "eu", "eu-west": "eu", "us-east": "us", "us-west": "us"}
PASSWORD = "correct-horse-battery"
SETTINGS = {"featureGates": {"FederatedQuotaEnforcement": True}, "failover": {"after": "10s"}}

_LOG = """\
level=info msg="listening" port=8080 member=$(MEMBER)
level=info msg="GET /basket" status=200 took=12ms
level=warn msg="slow query" table=offers took=840ms"""


def workload(name, namespace, replicas, version="1.0", cpu="1", memory="2Gi"):
    image, requests = f"registry.example/{name}:{version}", {"cpu": cpu, "memory": memory}
    made = deployment(name, namespace, replicas, image=image, requests=requests)
    made["spec"]["template"]["metadata"]["annotations"] = {"sandbox.karmadad.io/log": _LOG}
    return made


def storefront(version, theme):
    web = workload("storefront", "shop", 14, version, cpu="2", memory="8Gi")
    sources = [{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "database"}}]
    web["spec"]["template"]["spec"]["containers"][0]["envFrom"] = sources
    secret = manifest("v1", "Secret", "database", "shop", stringData={"password": f"{PASSWORD}-{version}"})
    return [web, service("storefront", "shop"), config_map("settings", "shop", {"THEME": theme}), secret]


def storefront_policy(weights=(1, 4, 3, 4, 2), approval=True):
    stages = [
        {"name": "canary", "clusters": {"clusterNames": ["canary"]}},
        {"name": "europe", "clusters": {"labelSelector": {"matchLabels": {"region": "eu"}}}, "approval": approval},
        {"name": "america", "soakSeconds": 1, "maxConcurrent": 1},
    ]
    rollout = {"scope": "Policy", "settleSeconds": 1, "stages": stages}
    shares = dict(zip(MEMBERS, weights, strict=True))
    return policy(*storefront("", "")[:2], weights=shares, propagateDeps=True, rollout=rollout)


def build(fleet):
    """The fleet must have the MEMBERS, and a daemon with the SETTINGS."""
    host = fleet.host
    for name, region in MEMBERS.items():
        eventually(lambda name=name: condition(host.find(*CLUSTER, name) or {}, "Ready").get("status") == "True", 120)
        labels = {"region": region, "tier": "staging" if name == "canary" else "production"}
        host.patch(*CLUSTER, name, "", {"metadata": {"labels": labels}})
    for namespace in ("shop", "payments", "data", "platform"):
        host.create_namespace(namespace)
    for each in (*_others(), *storefront("2.4.0", "autumn"), _mirror(), storefront_policy(approval=False)):
        host.apply(each)

    def progress():
        annotations = host.get(*key_of(storefront_policy()))["metadata"].get("annotations", {})
        return json.loads(annotations.get("karmadad.io/rollout", "{}")).get("progress", {})

    def says(words):
        message = progress().get("message", "")
        assert words in message, message
        return True

    eventually(lambda: says("is on every cluster"), timeout=120)
    for each in (storefront_policy(), *storefront("2.5.0", "winter")):
        host.apply(each)
    eventually(lambda: says("waits for approval"), timeout=120)


def _others():
    europe = {"clusterAffinity": {"labelSelector": {"matchLabels": {"region": "eu", "tier": "production"}}}}
    search, ledger = workload("search", "shop", 9, cpu="2"), workload("ledger", "payments", 3, memory="16Gi")
    receipts, ingress = workload("receipts", "payments", 2, "1.8-broken"), workload("ingress", "platform", 2)
    training = workload("training", "data", 2)
    providers = [{"name": name} for name in ("eu-central", "us-east")]
    sharing = {"types": ["CrossCluster"], "providerClusters": providers, "consumerClusters": [{"name": "eu-west"}]}
    metric = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 60}}
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "search"}
    scaling = {"scaleTargetRef": target, "minReplicas": 9, "maxReplicas": 30}
    scaling["metrics"] = [{"type": "Resource", "resource": metric}]
    return [
        manifest(
            POLICY_API, "FederatedResourceQuota", "budget", "shop", spec={"overall": {"cpu": "80", "memory": "200Gi"}}
        ),
        *(search, ledger, receipts, ingress, training, config_map("scratch", "data")),
        policy(search, weights={"eu-central": 1, "us-east": 1, "us-west": 1}),
        policy(ledger, placement=europe),
        policy(receipts, clusters=["eu-west"]),
        policy(ingress),
        service("search", "shop"),
        manifest("networking.karmada.io/v1alpha1", "MultiClusterService", "search", "shop", spec=sharing),
        policy(training, placement={"clusterAffinity": {"labelSelector": {"matchLabels": {"gpu": "a100"}}}}),
        manifest("autoscaling.karmada.io/v1alpha1", "FederatedHPA", "search", "shop", spec=scaling),
    ]


def _mirror():
    image = {"component": "Registry", "operator": "replace", "value": "us.registry.example"}
    rule = {"targetCluster": {"clusterNames": ["us-east", "us-west"]}, "overriders": {"imageOverrider": [image]}}
    selector = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "storefront"}
    spec = {"resourceSelectors": [selector], "overrideRules": [rule]}
    return manifest(POLICY_API, "OverridePolicy", "us-mirror", "shop", spec=spec)
