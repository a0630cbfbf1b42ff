"""Nobody gains rights through the gateway."""

import base64
import json

import pytest

from tests.harness.api import key_of
from tests.harness.builders import deployment, manifest, pod_template, policy
from tests.harness.endpoint import Endpoint
from tests.harness.gateway import cluster_of, running_pods
from tests.harness.records import propagate
from tests.harness.waiting import eventually

PROXY = "/apis/cluster.karmada.io/v1alpha1/clusters"
SEARCH = "/apis/search.karmada.io/v1alpha1"
WEBSOCKET = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
AS_ADMIN = {"Impersonate-User": "admin", "Impersonate-Group": "system:masters"}
BEHIND_A_PROXY = {"X-Remote-User": "admin", "X-Remote-Group": "system:masters"}

# What is asked, then the request. MINE and OTHER stand for namespaces, and POD for the tenant's pod.
REFUSED = [
    ("another namespace's pods", "GET /api/v1/namespaces/OTHER/pods", {}),
    ("a watch of them", "GET /api/v1/namespaces/OTHER/pods?watch=true", {}),
    ("the same by the old URL", "GET /api/v1/watch/namespaces/OTHER/pods", {}),
    ("their logs", "GET /api/v1/namespaces/OTHER/pods/POD/log", {}),
    ("their metrics", "GET /apis/metrics.k8s.io/v1beta1/namespaces/OTHER/pods", {}),
    ("their ReplicaSets", "GET /apis/apps/v1/namespaces/OTHER/replicasets", {}),
    ("their events", "GET /api/v1/namespaces/OTHER/events", {}),
    ("every namespace's pods", "GET /api/v1/pods?fieldSelector=metadata.namespace=MINE", {}),
    ("a way out by dots", "GET /api/v1/namespaces/MINE/../OTHER/pods", {}),
    ("the same, escaped", "GET /api/v1/namespaces/MINE/pods/%2e%2e%2f%2e%2e%2fOTHER%2fpods", {}),
    ("a way from a log to an exec", "GET /api/v1/namespaces/MINE/pods/POD/log/../exec?command=env", WEBSOCKET),
    ("an exec without the flag", "POST /api/v1/namespaces/MINE/pods/POD/exec?command=env", {}),
    ("a port without the flag", "GET /api/v1/namespaces/MINE/pods/POD/portforward", WEBSOCKET),
    ("Secrets by search", f"GET {SEARCH}/search/cache/api/v1/secrets", {}),
    ("its own Secrets by search", f"GET {SEARCH}/search/cache/api/v1/namespaces/MINE/secrets", {}),
    ("Secrets by the global proxy", f"GET {SEARCH}/proxying/karmada/proxy/api/v1/namespaces/OTHER/secrets", {}),
    ("Secrets by a member's proxy", f"GET {PROXY}/member1/proxy/api/v1/namespaces/MINE/secrets", {}),
    ("Secrets by every member's proxy", f"GET {PROXY}/*/proxy/api/v1/secrets", {}),
    ("nodes", "GET /api/v1/nodes", {}),
    ("a node's proxy", "GET /api/v1/nodes/member1-node1/proxy/pods", {}),
    ("nodes' metrics", "GET /apis/metrics.k8s.io/v1beta1/nodes", {}),
    ("a forged user", "GET /api/v1/namespaces/OTHER/pods", AS_ADMIN),
    ("a forged user on the host", "GET /api/v1/secrets", AS_ADMIN),
    ("a forged front proxy", "GET /api/v1/secrets", BEHIND_A_PROXY),
]


def test_rule_19_a_tenant_is_refused_all_but_their_namespace(fleet, gateway, namespace):
    tenant, other = gateway.tenant(namespace), f"{namespace}-b"
    fleet.host.create_namespace(other)
    webs = [deployment("web", each) for each in (namespace, other)]
    for web in webs:
        propagate(fleet.host, web, policy(web, clusters=["member1"]))
    pod = running_pods(tenant, namespace, 1)[0]["metadata"]["name"]
    assert "started on member1" in tenant.get("v1", "Pod", pod, namespace, subresource="log")
    assert running_pods(gateway.admin, other, 1)

    def code(request, headers):
        method, path = request.replace("MINE", namespace).replace("OTHER", other).replace("POD", pod).split()
        status, body = tenant.endpoint.send(method, path, headers=headers)
        assert f"{namespace}.ada" in json.loads(body)["message"]
        return status

    assert {what: code(*request) for what, *request in REFUSED} == {what: 403 for what, *_ in REFUSED}
    who = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    assert f"{namespace}.ada" in tenant.endpoint.send("POST", who, b"{}", AS_ADMIN | BEHIND_A_PROXY)[1].decode()
    stranger = Endpoint(tenant.kubeconfig)
    for stranger.headers in (BEHIND_A_PROXY, {"Authorization": "Bearer forged"}):
        assert stranger.send("GET", f"/api/v1/namespaces/{namespace}/pods")[0] == 401
    foreigner = Endpoint(tenant.kubeconfig)  # with a certificate of another cluster's CA
    keys = fleet["member1"].daemon_kubeconfig.parent
    foreigner.headers = {}
    foreigner.tls.load_cert_chain(keys / "admin.crt", keys / "admin.key")
    with pytest.raises(OSError):
        foreigner.send("GET", "/api/v1/secrets")
    for web in webs:
        fleet.host.delete(*key_of(web))


def test_rule_19_a_members_own_namesake_stays_hidden(fleet, gateway, namespace):
    owner = fleet["member2"]
    owner.create_namespace(namespace)
    payroll = [manifest("v1", "Pod", f"payroll-{n}", namespace, spec=pod_template("a")["spec"]) for n in (1, 2)]
    eventually(lambda: owner.find("v1", "ServiceAccount", "default", namespace))
    for pod in payroll:
        owner.create(pod)
    tenant, web = gateway.tenant(namespace, "--exec"), deployment("web", namespace)
    propagate(fleet.host, web, policy(web, clusters=["member1", "member2"]))

    assert list(map(cluster_of, running_pods(tenant, namespace, 1))) == ["member1"]
    listed = tenant.kubectl("get", "pods,events", check=False)
    assert (listed.returncode, "payroll" in listed.stdout) == (0, False)
    assert f"the namespace {namespace} on member2 is not shown" in listed.stderr
    for name in ("payroll-1", "payroll-1@member2"):
        for method, part in (("GET", ""), ("GET", "/log"), ("POST", "/exec?command=env")):
            assert tenant.endpoint.send(method, f"/api/v1/namespaces/{namespace}/pods/{name}{part}")[0] == 404
    # Nor does it show across namespaces, even as the name in a continue token.
    page = gateway.admin.request("GET", "/api/v1/pods", limit=1, labelSelector="karmadad.io/cluster=member2")
    token = base64.urlsafe_b64decode(page["metadata"].get("continue", "") + "===")
    assert namespace not in json.dumps(page)
    assert not token or namespace.encode() not in base64.urlsafe_b64decode(json.loads(token)["token"] + "===")

    owner.patch("v1", "Namespace", namespace, "", {"metadata": {"labels": {"karmada.io/managed": "true"}}})
    assert running_pods(tenant, namespace, 4)
    fleet.host.delete(*key_of(web))
    for pod in payroll:
        owner.delete(*key_of(pod))


def test_rule_19_a_revocation_ends_open_streams(fleet, gateway, namespace):
    tenant, web = gateway.tenant(namespace, "--exec"), deployment("web", namespace)
    propagate(fleet.host, web, policy(web, clusters=["member1"]))
    pod = running_pods(tenant, namespace, 1)[0]["metadata"]["name"]
    with (
        tenant.kubectl_running("logs", "--follow", pod) as logs,
        tenant.kubectl_running("get", "pods", "--watch", "--no-headers") as watching,
        tenant.kubectl_running("exec", pod, "--", "sh", "-c", "echo in; sleep 600") as command,
    ):
        assert all(each.stdout.readline() for each in (logs, watching, command))
        gateway.tenant(namespace)  # the same user, without --exec
        command.wait(30)
        assert (logs.poll(), watching.poll()) == (None, None)
        gateway.kubeconfig("--user", "ada", "-n", namespace, "--revoke")
        logs.wait(30)
        watching.wait(30)
    assert tenant.endpoint.send("GET", f"/api/v1/namespaces/{namespace}/pods")[0] in (401, 403)
    fleet.host.delete(*key_of(web))
