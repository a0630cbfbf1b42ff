"""What the gateway passes to a real host, and as whom."""

from tests.harness.builders import deployment

WHO = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def user_of(api):
    return api.request("POST", WHO, {})["status"]["userInfo"]


def test_the_host_sees_the_caller_and_the_log_names_them(fleet, gateway, namespace):
    tenant = gateway.tenant(namespace)
    account = f"system:serviceaccount:karmada-system:{namespace}.ada"
    assert user_of(tenant)["username"] == account
    certified = gateway.using(fleet.host.kubeconfig_for("grace", ["ops", "dev"]).read_text())
    assert (user_of(certified)["username"], set(user_of(certified)["groups"])) == (
        "grace",
        {"ops", "dev", "system:authenticated"},
    )

    tenant.create(deployment("web", namespace))
    assert tenant.kubectl("get", "deployments", "-o", "name") == "deployment.apps/web\n"
    tenant.kubectl("delete", "deployment", "web")
    line = f"caller={account} verb=create resource=deployments.apps namespace={namespace}"
    assert line in gateway.daemon.logs()
    assert gateway.daemon.metric("karmadad_gateway_requests_total", verb="create", code="201") >= 1
