"""The shipped RBAC follows from the kinds' declarations, and covers all that `karmadad check` asks for."""

import itertools
import shutil
from pathlib import Path

import pytest
import yaml

from karmadad.api import agents, rbac
from karmadad.query import permissions

SHIPPED = Path(__file__).parents[3] / "config/kubernetes"


def test_the_shipped_files_are_in_step_with_the_kinds(tmp_path):
    for name in rbac.FILES:
        shutil.copy(SHIPPED / name, tmp_path)
    rbac.main([str(tmp_path)])
    for name in rbac.FILES:
        hint = "run: python -m karmadad.api.rbac config/kubernetes"
        assert (tmp_path / name).read_text() == (SHIPPED / name).read_text(), hint


@pytest.mark.parametrize("name", rbac.FILES)
def test_every_rule_for_our_kinds_is_generated(name):
    text = (SHIPPED / name).read_text()
    assert rbac.regenerated(text.replace("[work.karmada.io]", "[edited]")) == text
    by_hand = [part.partition("# BEGIN generated")[0] for part in text.split("# END generated")]
    roles = [each for each in yaml.safe_load_all("".join(by_hand)) if each["kind"].endswith("Role")]
    groups = {group for role in roles for rule in role["rules"] or () for group in rule["apiGroups"]}
    assert groups
    assert not [group for group in groups if group.endswith(".karmada.io")]


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SystemExit, match=r"cannot update .*rbac\.yaml: No such file"):
        rbac.main([str(tmp_path)])


def is_granted(right, roles):
    return any(
        role["metadata"].get("namespace", right.namespace) == right.namespace
        and right.group in rule["apiGroups"]
        and right.resource in rule["resources"]
        and right.verb in rule["verbs"]
        and right.name in rule.get("resourceNames", [right.name])
        for role in roles
        for rule in role["rules"]
    )


def test_the_shipped_roles_pass_the_check():
    roles = [each for each in yaml.safe_load_all((SHIPPED / "rbac.yaml").read_text()) if "rules" in each]
    rights = permissions.on_host(installed=False, electing=True)
    assert [f"{right.verb} {right.subject}" for right in rights if not is_granted(right, roles)] == []


def test_a_registered_agent_gets_the_rights_and_the_limits_of_the_shipped_files():
    def spelt_out(rules):
        parts = ("apiGroups", "resources", "verbs", "resourceNames")
        return {each for rule in rules for each in itertools.product(*(rule.get(part, [""]) for part in parts))}

    shipped = list(yaml.safe_load_all((SHIPPED / "agent-rbac.yaml").read_text()))
    roles = {each["metadata"].get("namespace", ""): spelt_out(each["rules"]) for each in shipped if "rules" in each}
    assert "serviceaccounts/token" not in str(roles)  # it would let a token outlive its expiry, so it is asked for
    renewal, _ = yaml.safe_load_all((SHIPPED / "agent-renewal-rbac.yaml").read_text())
    roles[renewal["metadata"]["namespace"]] |= spelt_out(renewal["rules"])
    made = agents.rules("MEMBER", "agent-MEMBER-account")
    assert {namespace: spelt_out(rules) for namespace, rules in made.items()} == roles
    [policy] = [each for each in shipped if each["kind"] == "ValidatingAdmissionPolicy"]
    assert policy["spec"]["validations"] == agents.validations()


def test_the_daemon_holds_every_right_that_it_gives_an_agent():
    texts = ((SHIPPED / name).read_text() for name in ("rbac.yaml", "registration-rbac.yaml"))
    roles = [each for text in texts for each in yaml.safe_load_all(text) if "rules" in each]
    given = [
        permissions.Right(verb, rule["apiGroups"][0], rule["resources"][0], namespace)
        for namespace, rules in agents.rules("edge", "account").items()
        for rule in rules
        for verb in rule["verbs"]
    ]
    assert [f"{right.verb} {right.subject}" for right in given if not is_granted(right, roles)] == []
