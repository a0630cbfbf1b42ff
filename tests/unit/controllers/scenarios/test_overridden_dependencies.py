"""A workload's dependencies are those that its copy names, after overrides."""

from tests.harness.api import key_of
from tests.harness.builders import config_map, deployment, manifest, policy
from tests.harness.placement import TIMEOUT, await_apis, open_crd
from tests.harness.policies import override, put, rule
from tests.harness.pushing import Pusher
from tests.harness.waiting import eventually

CLAIM_TEMPLATE = "resource.k8s.io/v1", "ResourceClaimTemplate"
BOTH = "member1", "member2"
PULL_SECRETS = "/spec/template/spec/imagePullSecrets"


def where(fleet, *objects):
    return [sorted(fleet.copies(*key_of(each))) for each in objects]


def pulling(name, namespace):
    """A Deployment, the Secret that it names, and two more for overrides to name."""
    web = deployment(name, namespace)
    web["spec"]["template"]["spec"]["imagePullSecrets"] = [{"name": f"{name}-usual"}]
    return web, [manifest("v1", "Secret", f"{name}-{each}", namespace) for each in ("usual", "eu", "next")]


def pull_with(web, secret):
    return override(web, rule("member2", plaintext=put(PULL_SECRETS, [{"name": secret["metadata"]["name"]}])))


def test_dependencies_follow_overrides(fleet, daemon, pool, namespace):
    host, audit = fleet.host, fleet.audit()
    for cluster in fleet.clusters:  # the servers in memory lack this built-in kind
        cluster.install_crds(open_crd(*CLAIM_TEMPLATE))
    for name in BOTH:
        await_apis(host, name, CLAIM_TEMPLATE)
    (web, secrets), (staged, staged_secrets) = pulling("web", namespace), pulling("staged", namespace)
    gpu = manifest(*CLAIM_TEMPLATE, "gpu", namespace, spec={"spec": {"devices": {}}})
    claiming = deployment("claiming", namespace, 0)
    claiming["spec"]["template"]["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    for each in (*secrets, *staged_secrets, gpu, pull_with(web, secrets[1]), pull_with(staged, staged_secrets[1])):
        host.apply(each)
    stages = [{"name": name, "clusters": {"clusterNames": [name]}} for name in BOTH]
    pool.place(web, claiming, clusters=BOTH, propagateDeps=True)
    pool.place(staged, clusters=BOTH, propagateDeps=True, rollout={"stages": stages})
    eventually(lambda: where(fleet, web, staged, gpu) == [list(BOTH)] * 3, TIMEOUT)
    assert where(fleet, *secrets) == where(fleet, *staged_secrets) == [["member1"], ["member2"], []]

    host.apply(pull_with(web, secrets[2]))
    host.apply(pull_with(staged, staged_secrets[2]))
    eventually(lambda: where(fleet, *secrets, *staged_secrets) == [["member1"], [], ["member2"]] * 2, TIMEOUT)

    def written(member, name):
        writes = audit.writes(cluster=member, namespace=namespace)
        return [each.name for each in writes if each.name.startswith(name)]

    for name in ("web", "staged"):
        assert written("member2", name) == [f"{name}-eu", name, f"{name}-next", name, f"{name}-eu"]
        assert written("member1", name) == [f"{name}-usual", name]


def test_dependencies_follow_overrides_in_a_push(fleet, namespace, tmp_path):
    pusher = Pusher(fleet, namespace, tmp_path)
    web, (usual, eu, _) = pulling("web", namespace)
    settings = config_map("settings", namespace)
    web["spec"]["template"]["spec"]["volumes"] = [{"name": "settings", "configMap": {"name": "settings"}}]
    pusher.push(web, usual, eu, settings, policy(web, clusters=BOTH, propagateDeps=True), pull_with(web, eu))
    assert where(fleet, usual, eu, settings) == [["member1"], ["member2"], list(BOTH)]
