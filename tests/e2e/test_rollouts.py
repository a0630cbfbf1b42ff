"""A staged rollout on members that run pods. The other cases run in memory."""

from pathlib import Path

from tests.harness.builders import image_of
from tests.harness.command_line import karmadad
from tests.harness.outages import DEPLOYMENT
from tests.harness.records import BINDING, is_true, members_ready
from tests.harness.waiting import eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "rollout"


def test_the_example_goes_through_in_order_and_can_be_undone(fleet, daemon, namespace):
    def images():
        return [image_of(copy) for copy in fleet.copies(*DEPLOYMENT, "shop", namespace).values()]

    host = fleet.host
    members_ready(fleet)
    host.create_namespace(namespace)
    host.kubectl("create", "role", "reader", "-n", namespace, "--verb=get", "--resource=resourcebindings")
    host.kubectl("create", "rolebinding", "reader", "-n", namespace, "--role=reader", "--user=tenant")
    host.kubectl("apply", "-n", namespace, "-f", EXAMPLE)
    host.kubectl("rollout", "status", "-n", namespace, "deployment/shop", "--timeout=120s")
    assert images() == ["nginx:1.27"] * 3

    host.kubectl("set", "image", "-n", namespace, "deployment/shop", "main=nginx:1.28")
    host.kubectl("rollout", "status", "-n", namespace, "deployment/shop", "--timeout=120s")

    assert is_true(host.get(*BINDING, "shop-deployment", namespace), "RolledOut")
    assert images() == ["nginx:1.28"] * 3
    # The members share one etcd, so their versions order what happened on them.
    copies = [member.list("apps/v1", "ReplicaSet", namespace) for member in fleet.members]
    finished = [max(int(each["metadata"]["resourceVersion"]) for each in sets) for sets in copies]
    assert finished == sorted(finished)
    reasons = {"RolloutStarted", "RolloutStageStarted", "RolloutCompleted"}
    eventually(lambda: reasons <= {event["reason"] for event in host.events(namespace, name="shop")})

    shop = "deployment/shop", "-n", namespace, "--timeout", "30s", "--kubeconfig"
    assert "member3" in karmadad("rollout", "status", *shop, host.kubeconfig_for("tenant", [])).stdout
    karmadad("rollout", "undo", *shop, host.kubeconfig)
    eventually(lambda: images() == ["nginx:1.27"] * 3)
    host.kubectl("delete", "-n", namespace, "-f", EXAMPLE, "--wait=false")
