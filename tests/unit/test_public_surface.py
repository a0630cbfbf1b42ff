"""What programs may rely on, and that the docs and examples rely on nothing else."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import karmadad
from karmadad import config
from karmadad.testing import plugin

ROOT = Path(__file__).parents[2]
# The internals pages are for contributors, who do import submodules.
MANUAL = [page for page in ROOT.glob("docs/**/*.md") if page.parent.name != "internals"]
PAGES = [ROOT / "README.md", *MANUAL, *ROOT.glob("examples/**/*.md")]


def test_every_exported_name_can_be_imported():
    assert [getattr(karmadad, name).__name__ for name in karmadad.__all__] == karmadad.__all__
    assert sorted(name for names in karmadad._MODULES.values() for name in names) == sorted(karmadad.__all__)


def test_every_config_section_and_the_version_are_exported():
    sections = {name for name, each in vars(config).items() if config.section.Section in getattr(each, "__mro__", ())}
    assert {name for name in sections if not name.startswith("_")} - set(karmadad.__all__) == set()
    assert "Timers" in sections
    assert karmadad.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def test_the_pytest_plugin_imports_nothing_but_itself():
    code = "import sys, pytest; had = {*sys.modules}; import karmadad.testing.plugin; print(*{*sys.modules} - had)"
    imported = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert sorted(imported) == ["karmadad", "karmadad.testing", "karmadad.testing.plugin"]


def test_the_pytest_plugin_loads_beside_a_pytest_asyncio_that_has_no_loop_scopes(monkeypatch):
    def fixture(function=None, **options):  # as before 0.24
        return pytest.fixture(function, **options)

    monkeypatch.setitem(sys.modules, "pytest_asyncio", SimpleNamespace(fixture=fixture))
    settings = Mock()

    plugin.pytest_configure(settings)

    (holder,) = settings.pluginmanager.register.call_args.args
    assert holder._karmadad_fleet_function


def test_docs_and_examples_import_no_submodule():
    files = [*PAGES, *ROOT.glob("examples/**/*.py")]
    assert [
        path.name
        for path in files
        if re.search(r"^(from|import) karmadad\.(?!testing\s)", path.read_text(), re.MULTILINE)
    ] == []
