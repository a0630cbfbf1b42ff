"""`propagateDeps`: its example, and dependencies that an override changes."""

from pathlib import Path

import pytest

from tests.harness.builders import deployment, manifest, policy
from tests.harness.policies import override, put, rule
from tests.harness.waiting import eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "dependencies"


@pytest.mark.portable
def test_the_example(tenant, daemon, namespace):
    tenant.host.kubectl("apply", "-n", namespace, "-f", EXAMPLE)
    tenant.host.kubectl("rollout", "status", "-n", namespace, "deployment/blog", "--timeout=90s")

    for kind, name in (("ConfigMap", "blog-pages"), ("Secret", "blog-database"), ("ServiceAccount", "blog")):
        assert tenant.where(manifest("v1", kind, name, namespace)) == {"member1", "member2"}


def test_dependencies_follow_a_copy_whose_images_and_pull_secret_are_overridden(tenant, daemon, namespace):
    web, both = deployment("web", namespace, replicas=0), {"member1", "member2"}
    web["spec"]["template"]["spec"] |= {
        "initContainers": [{"name": "setup", "image": "busybox:1"}],
        "imagePullSecrets": [{"name": "usual"}],
        "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}],
    }
    usual, mirror = (manifest("v1", "Secret", name, namespace) for name in ("usual", "mirror"))
    gpu = manifest("resource.k8s.io/v1", "ResourceClaimTemplate", "gpu", namespace, spec={"spec": {"devices": {}}})
    mirrored = rule(
        "member2",
        imageOverrider=[{"component": "Registry", "operator": "replace", "value": "eu.example", "allContainers": True}],
        plaintext=put("/spec/template/spec/imagePullSecrets", [{"name": "mirror"}]),
    )
    for obj in (usual, mirror, gpu, override(web, mirrored), web):
        tenant.host.apply(obj)
    tenant.host.apply(policy(web, clusters=sorted(both), propagateDeps=True))

    expected = [both, both, {"member1"}, {"member2"}]
    eventually(lambda: [tenant.where(obj) for obj in (web, gpu, usual, mirror)] == expected)
    pods = [copy["spec"]["template"]["spec"] for copy in tenant.copies(web).values()]
    assert [pod["initContainers"][0]["image"] for pod in pods] == ["busybox:1", "eu.example/busybox:1"]
