"""The pipeline in examples/pipeline/, with the installed wheel and an account that has rights in one namespace."""

import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from karmadad.local.binaries import locate_helm
from karmadad.local.sandbox.spec import numbered_members
from tests.harness.fleet import started_fleet

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(1200)]

EXAMPLE = Path(__file__).parents[2] / "examples/pipeline"
MEMBERS = "member1", "member2"


@pytest.fixture
def fleet(tmp_path_factory):
    with started_fleet(tmp_path_factory.mktemp("fleet"), numbered_members(2)) as fleet:
        yield fleet


def account_on(member, project):
    member.kubectl("apply", "-f", project / "account.yaml")
    token = member.request("POST", "/api/v1/namespaces/shop/serviceaccounts/pipeline/token", {"spec": {}})
    kubeconfig = yaml.safe_load(Path(member.kubeconfig).read_text())
    for user in kubeconfig["users"]:
        user["user"] = {"token": token["status"]["token"]}
    (path := project / f"{member.name}.kubeconfig").write_text(yaml.safe_dump(kubeconfig))
    return {"name": member.name, "kubeconfig": str(path)}


def test_the_pipeline_fails_with_the_tests_log_and_passes_once_it_is_fixed(installed, fleet, tmp_path):
    project = shutil.copytree(EXAMPLE, tmp_path / "project")
    members = [account_on(member, project) for member in fleet.members]
    (project / "karmadad.yaml").write_text(yaml.safe_dump({"members": members}))
    (installed / "helm").symlink_to(locate_helm())

    def pipeline(*options):
        env = {"PATH": f"{installed}:/usr/bin:/bin", "HOME": str(tmp_path)}
        command = ["./pipeline.sh", "karmadad.yaml", *options]
        done = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)
        cases = ElementTree.parse(project / "karmadad-junit.xml").iter("testcase")
        return done, {(case.get("name"), case.get("classname")): list(case) for case in cases}

    def uids(api_version, kind, name):
        copies = fleet.copies(api_version, kind, name, "shop")
        return [copies[member]["metadata"]["uid"] for member in MEMBERS]

    done, cases = pipeline("--set", "greeting=Out of order")
    failures = {key: outcome[0].text for key, outcome in cases.items() if outcome and outcome[0].tag == "failure"}
    assert done.returncode == 1 and "\n  | the page says: Out of order\n" in done.stderr, done.stderr
    assert {name for name, _ in failures} == {"Job shop/smoke-test"}
    assert all("(Error, exit code 1):\n| the page says: Out of order\n" in text for text in failures.values())
    for member in MEMBERS:
        assert cases["Job shop/migrate", member] == cases["Deployment shop/web", member] == []
        assert cases["Job shop/smoke-test", member] != []  # the first failure ends the wait for the other
        steps = ("batch/v1", "Job", "migrate"), ("v1", "Service", "web"), ("batch/v1", "Job", "smoke-test")
        last_writes = [int(fleet[member].get(*step, "shop")["metadata"]["resourceVersion"]) for step in steps]
        assert last_writes == sorted(last_writes)

    done, cases = pipeline()
    assert (done.returncode, done.stderr) == (0, "")
    assert len(cases) == 10 and not any(cases.values()), cases

    migrations, tests = uids("batch/v1", "Job", "migrate"), uids("batch/v1", "Job", "smoke-test")
    done, cases = pipeline()
    assert done.returncode == 0, done.stderr
    assert {key for key, outcome in cases.items() if outcome} == {("Job shop/migrate", member) for member in MEMBERS}
    assert uids("batch/v1", "Job", "migrate") == migrations
    assert set(uids("batch/v1", "Job", "smoke-test")).isdisjoint(tests)
