"""`diff -A` on copies that match their Works, where those do not follow the templates."""

import json

from tests.harness.builders import POLICY_API, config_map, deployment, manifest, policy
from tests.harness.command_line import karmadad
from tests.harness.records import apply_and_wait


def test_a_rolled_back_copy_and_a_held_one_differ_from_the_host(fleet, daemon, namespace):
    host, web, settings = fleet.host, deployment("web", namespace), config_map("settings", namespace)
    rollout = {"stages": [{"name": "all"}], "progressDeadlineSeconds": 5, "onFailure": "Rollback"}
    host.create_namespace(namespace)
    apply_and_wait(fleet.host, web, policy(web, clusters=["member1"], rollout=rollout))
    apply_and_wait(fleet.host, settings, policy(settings, clusters=["member1"]))
    fleet.memory.advance(10)
    karmadad("diff", "-A", "--config", daemon.config_path)

    failing = {"overriders": {"plaintext": [{"path": "/no/such", "operator": "replace", "value": 1}]}}
    spec = {"resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap"}], "overrideRules": [failing]}
    host.apply(manifest(POLICY_API, "OverridePolicy", "failing", namespace, spec=spec))
    host.apply(deployment("web", namespace, image="broken"))
    fleet.memory.advance(30)

    report = json.loads(karmadad("diff", "-A", "-o", "json", "--config", daemon.config_path, code=1).stdout)
    assert [(each["name"], each["state"], each["message"].partition(":")[0]) for each in report["differences"]] == [
        ("settings", "Pending", "it does not follow its template"),
        ("web", "Pending", "it is not on the host's revision, as its rollout's phase is RolledBack"),
    ]
