"""Each way of shipping karmadad is built from a copy of the checkout, and run away from both."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from karmadad.local.sandbox.spec import numbered_members
from tests.harness.fleet import started_fleet

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def build():
    """Runs a build step, with no way to import the checkout."""
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "MAKEFLAGS")}
    return lambda *argv, cwd=None: subprocess.run(argv, check=True, env=env, cwd=cwd)


@pytest.fixture
def clone(build, tmp_path):
    """A repository with the files as they are now, committed or not."""
    directory = tmp_path / "clone"
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=CHECKOUT, text=True).split("\0"):
        if (CHECKOUT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, directory / name)
    git = ("git", "-C", directory, "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgSign=false")
    for step in (("init", "-q"), ("add", "."), ("commit", "-qm", "Snapshot")):
        build(*git, *step)
    return directory


@pytest.fixture
def installed(build, clone, tmp_path):
    """The bin folder of a new environment with the wheel in it. The sources that it was built from are gone."""
    build(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, clone)
    shutil.rmtree(clone)
    build(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python, wheel = tmp_path / "venv/bin/python", next(tmp_path.glob("karmadad-*.whl"))
    build(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps", "--no-compile", wheel)
    # The dependencies are the locked ones that are installed here. test_installs.py resolves them afresh.
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "locked.pth").write_text(sysconfig.get_path("purelib"))
    return python.parent


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with started_fleet(tmp_path_factory.mktemp("fleet"), numbered_members(1, controllers=False)) as fleet:
        yield fleet
