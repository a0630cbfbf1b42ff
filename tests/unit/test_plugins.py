import sys

import pytest

from karmadad.plugins import PluginError, Plugins

PLUGIN = """
from karmadad.interpret.hooks import Interpreter

def register(plugins):
    plugins.add_interpreter(Interpreter("example.com/v1", {kind}, health=lambda obj: True))
    plugins.add_strategy("first", lambda request: request)
"""


def load(directory, *modules):
    plugins = Plugins()
    plugins.load(modules, directory)
    return plugins


def kinds(plugins):
    return [interpreter.kind for interpreter in plugins.interpreters]


def test_each_config_has_its_own_modules(tmp_path):
    search_path = list(sys.path)
    for kind in ("Widget", "Gadget"):
        (tmp_path / kind).mkdir()
        (tmp_path / kind / "hooks.py").write_text(PLUGIN.format(kind=repr(kind)))
        plugins = load(tmp_path / kind, "hooks", "hooks")
        assert (kinds(plugins), list(plugins.strategies)) == ([kind], ["first"])
    assert sys.path == search_path


def test_a_plugin_imports_its_neighbours(tmp_path):
    (tmp_path / "plugin_neighbour.py").write_text("KIND = 'Widget'")
    (tmp_path / "plugin_folder").mkdir()
    (tmp_path / "plugin_folder/hooks.py").write_text("from plugin_neighbour import KIND" + PLUGIN.format(kind="KIND"))
    assert kinds(load(tmp_path, "plugin_folder.hooks")) == ["Widget"]


@pytest.mark.parametrize("target", ["installed_plugin", "installed_plugin:register"])
def test_entry_points(tmp_path, monkeypatch, target):
    (tmp_path / "installed_plugin.py").write_text(PLUGIN.format(kind="'Widget'"))
    (info := tmp_path / "installed_plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: installed-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[karmadad.plugins]\nwidgets = {target}\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert kinds(load(None)) == kinds(load(None, "installed_plugin")) == ["Widget"]


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        (None, "no such module is installed or in "),
        ("", "it has no function register"),
        ("def register(:", r"SyntaxError: .* \(hooks.py, line 1\)$"),
        ("\nimport no_such_library", r"No module named 'no_such_library' \(hooks.py, line 2\)$"),
        ("raise SystemExit(1)", "SystemExit"),
        ("def register(plugins):\n    raise ValueError('a\\nb')", r"ValueError: a\\nb \(hooks.py, line 2\)$"),
        ("async def register(plugins): pass", "not an async one"),
        ("def register(plugins): plugins.add_interpreter({})", "takes an Interpreter"),
        (PLUGIN.format(kind="''"), "needs an API version and a kind"),
        (PLUGIN.format(kind="'Widget', retain=1"), "retain hook for Widget is not a function"),
        (PLUGIN.format(kind="'Widget'") + "    plugins.add_strategy('first', print)", "already a strategy"),
    ],
)
def test_a_broken_plugin_is_one_line(tmp_path, source, complaint):
    if source is not None:
        (tmp_path / "hooks.py").write_text(source)
    with pytest.raises(PluginError, match=f"^plugin hooks: .*{complaint}"):
        load(tmp_path, "hooks")


@pytest.mark.parametrize("name", ["", "hooks.py", "./hooks", ".hooks"])
def test_a_path_is_not_a_module(tmp_path, name):
    with pytest.raises(PluginError, match="give the name of a module"):
        load(tmp_path, name)
