"""The files under config/ with which karmadad is installed."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from karmadad.api import admission, crds
from karmadad.config import Config

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "karmadad.service"
    text = (ROOT / "config/systemd/karmadad.service").read_text()
    unit.write_text(text.replace("/usr/local/bin/karmadad", sys.executable))  # it insists that the program exists
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    # An unknown key is only a warning, and the machine's other units may have warnings of their own.
    complaints = [line for line in (result.stdout + result.stderr).splitlines() if "karmadad" in line]
    assert (result.returncode, complaints) == (0, [])


def test_the_example_keeps_its_state_where_the_unit_may_write():
    embedded = Config.load(ROOT / "examples/bastion/karmadad.yaml").host.embedded
    assert f"StateDirectory={embedded.state_dir.parent.relative_to('/var/lib')}\n" in (
        (ROOT / "config/systemd/karmadad.service").read_text()
    )


def test_the_daemon_may_upgrade_exactly_what_it_installs():
    documents = yaml.safe_load_all((ROOT / "config/kubernetes/rbac.yaml").read_text())
    role = next(obj for obj in documents if obj["metadata"]["name"] == "karmadad-installer")
    allowed = {name for rule in role["rules"] for name in rule.get("resourceNames", ())}
    assert allowed == {obj["metadata"]["name"] for obj in (*crds.definitions(), *admission.policies())}
