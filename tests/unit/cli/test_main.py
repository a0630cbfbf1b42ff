import subprocess
import sys

import pytest

# Runs the real entry point with one more command, whose body is the first argument.
PROGRAM = """
import sys, types, click
from karmadad import cli
from karmadad.errors import KarmadadError

body = sys.argv.pop(1)
module = sys.modules["karmadad.cli.probe"] = types.ModuleType("probe")
module.probe = click.Command("probe", callback=lambda: exec(body))
cli.COMMANDS["probe"] = ""
cli.main()
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_help_lists_the_commands_and_imports_nothing_heavy():
    result = python("-X", "importtime", "-m", "karmadad", "--help")
    assert result.returncode == 0
    assert "Run the daemon." in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"aiohttp", "anyio", "asyncio", "kubernetes_asyncio", "msgspec", "rich", "yaml"}


def test_the_daemon_imports_nothing_that_only_commands_use():
    result = python("-c", "import sys, karmadad.cli.common.serving, karmadad.daemon; print(*sys.modules)")
    imported = set(result.stdout.split())
    assert "karmadad.controllers.registry" in imported
    assert not imported & {"aiohttp", "cryptography", "kubernetes_asyncio", "lupa", "rattler", "rich"}
    assert not imported & {"karmadad.actions", "karmadad.query", "karmadad.testing"}


def test_an_unknown_command_gets_a_suggestion():
    result = python("-m", "karmadad", "sandbx")
    assert result.returncode == 2
    assert 'did you mean "sandbox"?' in result.stderr


@pytest.mark.parametrize(
    ("body", "code", "stderr"),
    [
        (r"raise KarmadadError('a\n\x1b[2J')", 1, "error: a\\n\\x1b[2J\n"),
        ("raise ExceptionGroup('', [ExceptionGroup('', [KarmadadError('a')]), KarmadadError('a')])", 1, "error: a\n"),
        ("raise KeyboardInterrupt", 130, ""),
        ("raise BaseExceptionGroup('', [KeyboardInterrupt()])", 130, ""),
        ("raise ExceptionGroup('', [click.exceptions.Exit(3)])", 3, ""),
        ("sys.exit(4)", 4, ""),
    ],
)
def test_how_a_command_ends(body, code, stderr):
    result = python("-c", PROGRAM, body, "probe")
    assert (result.returncode, result.stderr) == (code, stderr)


def test_a_bug_is_not_hidden_behind_a_users_error():
    result = python("-c", PROGRAM, "raise ExceptionGroup('', [KarmadadError('a'), KeyError('bug')])", "probe")
    assert "KeyError: 'bug'" in result.stderr


@pytest.mark.parametrize("size", [1, 10**6])
def test_a_closed_pipe_is_quiet(size):
    command = [sys.executable, "-c", PROGRAM, f"sys.stdin.read(); print('x' * {size})", "probe"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
