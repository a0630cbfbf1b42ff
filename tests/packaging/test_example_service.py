"""A program of a user's, tested with the pytest plugin that the installed wheel brings."""

import shutil
import subprocess
from pathlib import Path

import pytest

from karmadad.local.binaries import FOLDER_VARIABLE, Binaries

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(1200)]

EXAMPLE = Path(__file__).parents[2] / "examples/service"
MORE_TESTS = """
import sys
import pytest

def test_the_plugin_costs_nothing_until_its_fixture_is_used():
    loaded = {name for name in sys.modules if name.startswith(("karmadad", "kubernetes_asyncio", "aiohttp"))}
    assert loaded == {"karmadad", "karmadad.testing", "karmadad.testing.plugin"}
    assert sys.modules["karmadad"].__file__.startswith(sys.prefix)

@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.karmadad(members=0)
async def test_anyio_runs_the_fixture_too(karmadad_fleet):
    assert (await karmadad_fleet.daemon.status()).daemon.state == "Running"
"""


@pytest.mark.parametrize("name", ["test_service.py", "test_more.py"])
def test_the_example_service_passes_its_tests_with_the_wheel(installed, tmp_path, name):
    project = shutil.copytree(EXAMPLE, tmp_path / "project")
    (project / "test_more.py").write_text(MORE_TESTS)

    command = [installed / "python", "-m", "pytest", "-q", "--strict-markers", "--basetemp", tmp_path / "runs", name]
    env = {FOLDER_VARIABLE: str(Binaries.locate().directory)}
    result = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)

    assert result.returncode == 0 and "2 passed" in result.stdout, result.stdout + result.stderr
