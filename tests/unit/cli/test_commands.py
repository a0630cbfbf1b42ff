"""What holds for every command, and the commands that need no cluster."""

import json
import subprocess
import sys

import click
import pytest

from karmadad.cli import COMMANDS, cli
from tests.harness.command_line import environment, karmadad

LIGHT = ["get", "describe", "logs", "join", "unjoin", "cordon", "uncordon", "taint", "promote", "version", "completion"]
LIGHT += ["exec", "attach", "port-forward", "cp", "top"]


def paths(name):
    command = cli.get_command(click.Context(cli), name)
    return [[name], *([name, inner] for inner in getattr(command, "commands", ()))]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example(name):
    for path in paths(name):
        _, heading, examples = karmadad(*path, "--help").stdout.partition("Example")
        assert heading, path
        assert f"karmadad {' '.join(path)}" in examples


def test_help_imports_nothing_heavy():
    program = f"""
import sys
from karmadad.cli import cli
for name in {LIGHT}:
    cli([name, "--help"], standalone_mode=False)
print(sorted(sys.modules.keys() & {{"aiohttp", "anyio", "asyncio", "msgspec", "rich", "yaml"}}))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("\n[]\n")


def test_version():
    printed = json.loads(karmadad("version", "-o", "json").stdout)
    assert karmadad("version").stdout.startswith(f"karmadad {printed['version']} (Karmada API v1.19, ")


@pytest.mark.parametrize(("words", "completed"), [("unj", "unjoin"), ("get --no-h", "--no-headers")])
def test_bash_completes(words, completed, tmp_path):
    program = tmp_path / "karmadad"
    program.write_text(f"#!{sys.executable}\nfrom karmadad.cli import main\nmain()\n")
    program.chmod(0o755)
    script = f"""{karmadad("completion", "bash").stdout}
COMP_WORDS=(karmadad {words}) COMP_CWORD={len(words.split())}
_karmadad_completion '{program}'
echo "${{COMPREPLY[@]}}"
"""
    assert subprocess.check_output(["bash", "-c", script], text=True, env=environment()) == f"{completed}\n"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("get", "give a TYPE"),
        ("get pods/a b", "either TYPE NAME"),
        ("get pods a -l b", "either a NAME or a selector"),
        ("get pods,nodes -w", "only one TYPE"),
        ("get pods --output-watch-events", "needs --watch"),
        ("get pods --timeout soon", "not a duration"),
        ("get pods --timeout 0", "greater than 0"),
        ("logs", "give one of POD"),
        ("logs a b --all-containers", "give one of CONTAINER"),
        ("promote pods -C a", "name one object"),
        ("join a --labels b", "not KEY=VALUE"),
        ("taint a", "at least one"),
        ("taint a b=c", "needs a valid effect"),
        ("taint a b:noschedule", 'did you mean "NoSchedule"?'),
        ("taint a b/c/d:NoSchedule", "not a valid key"),
        ("taint a b=c=d:NoSchedule", "not a valid value"),
        ("taint a b:NoSchedule b-", "given twice"),
    ],
)
def test_misuse_is_refused_before_anything_is_asked(arguments, complaint):
    assert complaint in karmadad(*arguments.split(), code=2).stderr


def test_a_missing_host_is_one_line(tmp_path):
    assert karmadad("get", "pods", code=1).stderr.endswith("give --config or --kubeconfig\n")
    config = tmp_path / "karmadad.yaml"
    config.write_text("members: []")
    assert "names no host" in karmadad("get", "pods", env={"KARMADAD_CONFIG": str(config)}, code=1).stderr
    config.write_text("host: {embedded: {stateDir: state}}")
    assert "state/admin.kubeconfig" in karmadad("get", "pods", "--config", config, code=1).stderr
