"""A selector for every kind, on a real host with all that its API server makes."""

import json
import re

import pytest

from karmadad.api.meta import decode
from karmadad.api.policy import PropagationPolicy
from karmadad.core.matching.precedence import selects
from karmadad.core.matching.skipping import Skips
from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, config_map, definition, deployment, manifest, policy, service
from tests.harness.commands import Commands
from tests.harness.policies import EVERY_KIND, put, rule, wildcard
from tests.harness.records import BINDING
from tests.harness.waiting import eventually

RBAC = "rbac.authorization.k8s.io/v1"
BOTH = {"member1", "member2"}


@pytest.fixture
def tenant(daemon, tenant):
    return tenant


def test_one_policy_carries_a_namespace_and_nothing_else(tenant, daemon, namespace):
    host, group = tenant.host, f"{namespace}.example"
    web, settings = deployment("web", namespace), config_map("settings", namespace)
    carried = [web, settings, service("web", namespace), manifest(RBAC, "Role", "reader", namespace)]
    release = manifest("v1", "Secret", "sh.helm.release.v1.web.v1", namespace, type="helm.sh/release.v1")
    child = config_map("child", namespace)
    uid = host.create(deployment("web", namespace))["metadata"]["uid"]
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": uid, "controller": True}
    child["metadata"]["ownerReferences"] = [owner]
    left = [
        release,
        child,
        config_map("kube-root-ca.crt", namespace),
        manifest("v1", "ServiceAccount", "default", namespace),
    ]
    outside = [manifest(RBAC, "ClusterRole", namespace), definition(group)]
    marking = {"resourceSelectors": [EVERY_KIND], "overrideRules": [rule(plaintext=put("/metadata/labels/a", "b"))]}
    tenant.apply(*left, *outside, *carried, manifest(POLICY_API, "OverridePolicy", "all", namespace, spec=marking))
    tenant.apply(wildcard("all", namespace))
    eventually(lambda: all(tenant.where(each) == BOTH for each in carried), timeout=60)
    assert all(copy["metadata"]["labels"]["a"] == "b" for each in carried for copy in tenant.copies(each).values())

    # A kind that appears later is picked up, and a policy that names a kind takes over.
    later = definition(group, "Gadget")
    gadget = manifest(f"{group}/v1", "Gadget", "late", namespace)
    tenant.apply(later, policy(later, clusters=["member1"]), policy(settings, clusters=["member3"], name="zz"))
    host.install_crds(later)
    tenant.apply(gadget)
    eventually(lambda: tenant.where(gadget) == {"member1"} and tenant.where(settings) == {"member3"}, timeout=60)

    bound = {
        (each["spec"]["resource"]["kind"], each["spec"]["resource"]["name"]) for each in host.list(*BINDING, namespace)
    }
    assert bound == {key_of(each)[1:3] for each in (*carried, gadget)}
    assert [tenant.holder(each) for each in (*left, *outside)] == [None] * 6
    why = Commands(daemon, namespace).data("why", f"secret/{key_of(release)[2]}")
    assert any("Helm's record of a release" in each["reason"] for each in why["policies"])


def is_tenants_namespace(obj):
    """One that `karmadad kubeconfig` made in another test. The `namespace` fixture puts six hex digits in each name."""
    return obj["kind"] == "Namespace" and re.search("-[0-9a-f]{6}(-|$)", obj["metadata"]["name"])


def test_nothing_that_a_cluster_makes_for_itself_travels(fleet, daemon):
    """On the host, and on a member, which stands for a host that runs Kubernetes' controllers."""
    makers = {"kube-apiserver", "kube-controller-manager", "api-priority-and-fairness-config-producer-v1"}
    everything = decode(wildcard("all"), PropagationPolicy)
    skips = Skips(namespaces=[])
    for api, own in ((fleet.host, {"karmadad"}), (fleet["member1"], set())):
        kinds = api.kubectl("api-resources", "--verbs=watch,patch", "-o", "name", check=False).stdout.split()
        built_in = ",".join(kind for kind in kinds if "." not in kind or kind.endswith((".k8s.io", ".apps")))
        objects = [
            obj
            for namespace in ("default", "kube-system")
            for obj in json.loads(api.kubectl("get", built_in, "-n", namespace, "-ojson", "--show-managed-fields"))[
                "items"
            ]
            if {each["manager"] for each in obj["metadata"].get("managedFields", ())} <= makers | own
            and obj["metadata"].get("managedFields")
            and not obj["metadata"]["name"].startswith("promote-")  # a user's, which `promote` wrote in another test
            and not is_tenants_namespace(obj)
        ]
        assert len(objects) > 100
        assert [key_of(obj) for obj in objects if selects(everything, obj) and not skips.object(obj, everything)] == []
