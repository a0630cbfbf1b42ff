"""What each release offered and stored, in a folder named after its commit. `make record-release` adds one."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.harness.command_line import environment

pytest.register_assert_rewrite(f"{__name__}.scenario", f"{__name__}.storage")

HERE = Path(__file__).parent
CHECKOUT = HERE.parents[1]
RELEASES = sorted(path.parent for path in HERE.glob("*/surface.json"))


def export(commit, directory):
    """Puts a commit's files into a new directory, with the packages that only it uses. This needs the git history."""
    directory.mkdir()
    archive = subprocess.check_output(["git", "archive", commit], cwd=CHECKOUT)
    subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
    theirs, ours = _locked(directory), _locked(CHECKOUT)
    if dropped := [line for name, line in theirs.items() if name not in ours]:
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", directory]
        subprocess.run([*install, *dropped], check=True)
    return directory


def _locked(tree):
    """The lines of its lock file, by package."""
    return {line.partition("==")[0]: line for line in (tree / "requirements.lock").read_text().splitlines()}


def importing(tree):
    """The variables under which Python imports karmadad from this tree, whatever the working directory holds."""
    return {"PYTHONPATH": str(tree), "PYTHONSAFEPATH": "1"}


def python(tree, *args):
    """What Python prints when it runs with this tree's karmadad."""
    argv = [sys.executable, *map(str, args)]
    result = subprocess.run(argv, env=environment(**importing(tree)), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def surface_of(tree):
    return json.loads(python(tree, HERE / "surface.py", tree))


def shipped_definitions(tree):
    """The CRDs and admission policies in config/crds, which are those that the daemon installs."""
    paths = sorted((tree / "config/crds").glob("*.yaml"))
    return [obj for path in paths for obj in yaml.load_all(path.read_text(), yaml.CSafeLoader)]


def recorded_definitions(release):
    return json.loads(gzip.decompress((release / "definitions.json.gz").read_bytes()))
