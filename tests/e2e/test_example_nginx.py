"""The main job, as the README has it."""

from pathlib import Path

import pytest

from tests.harness.waiting import eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "nginx"


@pytest.mark.portable
def test_kubectl_apply_divides_nginx_and_brings_its_status_back(fleet, daemon, namespace):
    host = fleet.host
    host.create_namespace(namespace)

    host.kubectl("apply", "-n", namespace, "-f", EXAMPLE)
    host.kubectl("rollout", "status", "-n", namespace, "deployment/nginx", "--timeout=90s")
    host.kubectl("wait", "-n", namespace, "--for=condition=Available", "deployment/nginx", "--timeout=30s")

    assert fleet.replicas("nginx", namespace) == {"member1": 1, "member2": 2, "member3": 3}
    assert host.get("apps/v1", "Deployment", "nginx", namespace)["status"]["readyReplicas"] == 6

    host.kubectl("delete", "-n", namespace, "-f", EXAMPLE)
    eventually(lambda: fleet.replicas("nginx", namespace) == {})
    eventually(lambda: host.list("work.karmada.io/v1alpha2", "ResourceBinding", namespace) == [])
