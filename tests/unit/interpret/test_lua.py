"""Scripts, run by the real worker process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from karmadad.api.binding import AggregatedStatusItem
from karmadad.api.interpreter import InterpreterCustomization
from karmadad.api.meta import decode, to_object
from karmadad.interpret.hooks import InterpreterError
from karmadad.interpret.lua import supervisor
from karmadad.interpret.lua.source import LuaSource

pytestmark = pytest.mark.anyio

HEALTHY = "function InterpretHealth(obj) return true end"
MAY_SPIN = "function InterpretHealth(obj) while obj.spec.spin do end return true end"


@pytest.fixture(scope="module")
async def lua():
    source = LuaSource()
    yield source
    await source.aclose()


def worker_pids(lua):
    return [worker._process.pid for worker in (lua.supervisor._quick, lua.supervisor._slow) if worker._process]


def widget(kind="Widget", **spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "w", "namespace": "shop"}, "spec": spec}


def customization(name="widgets", kind="Widget", **scripts):
    spec = {
        "target": {"apiVersion": "v1", "kind": kind},
        "customizations": {key: {"luaScript": text} for key, text in scripts.items()},
    }
    return decode({"metadata": {"name": name}, "spec": spec}, InterpreterCustomization)


def teach(lua, kind="Widget", **scripts):
    lua.update([customization(kind=kind, **scripts)])
    return lua.interpreter_for("v1", kind)


async def run(lua, body, obj=None):
    obj = obj or widget()
    script = f"local kube = require('kube') function ReflectStatus(obj) {body} end"
    return await teach(lua, obj["kind"], statusReflection=script).reflect_status(obj)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("6 / 2", 3),
        ("1 / 2", 0.5),
        ("2 ^ 53", 2**53),
        ("false", False),
        ("{1, 'a', true}", [1, "a", True]),
        ("{1, {}, 2}", [1, 2]),
        ("{}", None),
        ("{child = {}}", {}),
        ("obj.spec.list", [1, 2]),
        ("obj.spec.null == nil", True),
        ("obj.spec.text", "naïve\n\0"),
        ("#obj.spec.text", 8),
        ("obj.spec.text:sub(1, 3)", "na\ufffd"),
        ("('a-b'):gsub('-', '+') .. ('x'):rep(2)", "a+bxx"),
        ("os.date('!%Y', 0) .. type(os.time())", "1970number"),
        ("select(2, pcall(error, 'caught', 0))", "caught"),
        ("select(2, xpcall(function() error('x', 0) end, string.upper))", "X"),
        ("print('not on the wire') or 1", 1),
        ("kube.resourceAdd('500m', nil, '1')", "1500m"),
        ("kube.resourceAdd('0', '1Gi', '512Mi')", "1536Mi"),
        ("kube.resourceAdd()", "0"),
        ("kube.getResourceQuantity('250m')", 0.25),
        ("kube.getResourceQuantity('1Ki')", 1024),
        ("kube.getResourceQuantity(nil)", 0),
        ("kube.accuratePodRequirements(obj.spec.pod)", {"resourceRequest": {"cpu": "250m"}}),
        ("kube.accuratePodRequirements({}) == nil", True),
        ("kube.getPodDependencies({}, 'shop') == nil", True),
        (
            "kube.getPodDependencies(obj.spec.pod, nil)",
            [{"apiVersion": "v1", "kind": "ServiceAccount", "namespace": "default", "name": "robot"}],
        ),
    ],
)
async def test_values(lua, expression, expected):
    pod = {"spec": {"serviceAccountName": "robot", "containers": [{"resources": {"requests": {"cpu": "250m"}}}]}}
    obj = widget(list=[1, None, 2], null=None, text="naïve\n\0", pod=pod)
    value = (await run(lua, f"return {{value = ({expression})}}", obj)).get("value")
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return nil", "malformed status"),
        ("return {a = {b = 0 / 0}}", "a.b is not a finite number"),
        ("return {a = print}", "a is a function"),
        ("return {a = {[1] = 1, [3] = 3}}", "neither all strings nor 1 to n"),
        ("return {a = {1, b = 2}}", "neither all strings nor 1 to n"),
        ("return {a = {[true] = 1}}", "neither all strings nor 1 to n"),
        ("local t = {1} return {a = t, b = t}", "b is a table that appears twice"),
        ("local t = {} for i = 1, 5000 do t = {t} end return t", "nested more than"),
        ("local t, s = {}, ('x'):rep(2^20) for i = 1, 5000 do t[i] = s end return t", "larger than 8 MiB"),
        ("return obj.status.ready", "failed: script:1: attempt to index field 'status'"),
        ("error('two\\nlines\\27[31m', 0)", r"failed: two\\nlines\\x1b\[31m$"),
        ("error(('x'):rep(5000), 0)", r"failed: x{297}\.\.\.$"),
        ("local function f() return 1 + f() end f()", "stack overflow"),
        ("return (", "does not compile: script:1:"),
        ("kube.resourceAdd(1)", "kube.resourceAdd: a quantity must be a string"),
        ("kube.getResourceQuantity('much')", "not a quantity"),
        ("kube.getResourceQuantity('-1')", "negative"),
        ("kube.accuratePodRequirements(nil)", "must be a pod template"),
        ("kube.getPodDependencies({})", "takes 2"),
        ("require('io')", "no module io"),
        ("loadstring('return 1')", "loadstring is not available"),
        ("getmetatable('')", "getmetatable is not available"),
        ("getfenv(0)", "getfenv is not available"),
        ("(''):dump()", "string.dump is not available"),
    ],
)
async def test_errors_name_the_script_and_the_cause(lua, body, message):
    with pytest.raises(InterpreterError, match=message) as caught:
        await run(lua, body)
    assert str(caught.value).startswith("Lua function ReflectStatus of ResourceInterpreterCustomization widgets ")


async def test_scripts_see_only_what_is_allowed(lua):
    body = """
        local function names(t) local r = {} for k in pairs(t) do r[#r + 1] = k end table.sort(r) return r end
        local _, problem = pcall(kube.accuratePodRequirements, {spec = 1})
        return {os = names(os), package = names(package), problem = type(problem),
                found = names({io = io, debug = debug, python = python, coroutine = coroutine, kube = _G.kube})}
    """
    assert await run(lua, body) == {"os": ["date", "time"], "package": ["loaded", "loadlib"], "problem": "string"}


async def test_bytecode_is_refused(lua):
    with pytest.raises(InterpreterError, match="precompiled code"):
        await teach(lua, healthInterpretation="\x1bLuaQ").health(widget())


async def test_nothing_survives_a_call(lua):
    body = """
        local seen = {left = left, method = ('').left, module = kube.left, draw = math.random(1000000)}
        left, string.left, kube.left = 1, 1, 1
        return seen
    """
    first = await run(lua, body)
    assert list(first) == ["draw"]
    assert await run(lua, body) == first


@pytest.mark.parametrize(
    "body", ["error(obj.spec.key)", "return {[obj.spec.key] = print}", "kube.resourceAdd(obj.spec.key)"]
)
async def test_errors_about_secrets_leave_out_what_the_script_says(lua, body):
    with pytest.raises(InterpreterError, match="hunter2"):
        await run(lua, body, widget(key="hunter2"))
    with pytest.raises(InterpreterError) as caught:
        await run(lua, body, widget("Secret", key="hunter2"))
    assert "hunter2" not in str(caught.value)


async def test_replicas_and_components(lua):
    hooks = teach(
        lua,
        replicaResource="function GetReplicas(obj) return obj.spec.n, {resourceRequest = {cpu = 0.5}} end",
        componentResource="""function GetComponents(obj)
            return obj.spec.n and {{name = 'a', replicas = 2, replicaRequirements = {resourceRequest = {cpu = 1.5}}}}
        end""",
    )
    total, requirements = await hooks.replicas(widget(n=2.9))
    assert (total, requirements.resource_request) == (2, {"cpu": "0.5"})
    for count in (-1, 2**40, "2", True, None):
        with pytest.raises(InterpreterError, match="replica count"):
            await hooks.replicas(widget(n=count))
    assert [to_object(component) for component in await hooks.components(widget(n=1))] == [
        {"name": "a", "replicas": 2, "replicaRequirements": {"resourceRequest": {"cpu": "1.5"}}}
    ]
    assert await hooks.components(widget()) == []
    assert hooks.health is None


async def test_retain_and_revise_keep_the_empty_values_of_their_inputs(lua):
    hooks = teach(
        lua,
        retention="function Retain(a, b) a.spec.theirs, a.spec.new = b.spec.theirs, {} return a end",
        replicaRevision="function ReviseReplica(obj, n) obj.spec.n = n return obj end",
    )
    spec = {"volumes": [{"emptyDir": {}}], "args": []}
    assert await hooks.retain(widget(**spec), widget(theirs=[])) == widget(**spec, theirs=[])
    assert await hooks.revise_replicas(widget(**spec), 0) == widget(**spec, n=0)


async def test_status_items_are_nil_when_there_are_none(lua):
    script = "function AggregateStatus(obj, items) obj.status = {first = items and items[1] or 'none'} return obj end"
    hooks = teach(lua, statusAggregation=script)
    assert await hooks.aggregate_status(widget(), []) == {"first": "none"}
    item = AggregatedStatusItem(cluster_name="a", status={"n": 1})
    assert await hooks.aggregate_status(widget(), [item]) == {"first": {"clusterName": "a", "status": {"n": 1}}}


@pytest.mark.parametrize("value", ["nil", "1", "'true'"])
async def test_health_must_be_a_boolean(lua, value):
    with pytest.raises(InterpreterError, match="malformed health"):
        await teach(lua, healthInterpretation=f"function InterpretHealth() return {value} end").health(widget())


async def test_the_smaller_name_wins_but_dependencies_are_united(lua):
    def needs(*names):
        entries = ", ".join(f"{{apiVersion = 'v1', kind = 'Secret', name = '{name}'}}" for name in names)
        return f"function GetDependencies() return {{{entries}}} end"

    lua.update(
        [
            customization("b", healthInterpretation="error()", dependencyInterpretation=needs("x", "y")),
            customization("a", healthInterpretation=HEALTHY, dependencyInterpretation=needs("z", "y")),
            customization("c", dependencyInterpretation=needs()),
        ]
    )
    hooks = lua.interpreter_for("v1", "Widget")
    assert await hooks.health(widget())
    assert [dependency.name for dependency in await hooks.dependencies(widget())] == ["x", "y", "z"]
    assert [(script.owner, script.function) for script in lua.scripts if lua.duplication(script)] == [
        ("b", "InterpretHealth")
    ]


async def test_updates_report_only_real_changes_and_start_no_process():
    lua = LuaSource()
    first, other = customization("a", healthInterpretation=HEALTHY), customization("g", "Gadget", retention="x = 1")
    assert lua.update([first, other]) == {("v1", "Widget"), ("v1", "Gadget")}
    assert lua.update([other, first, customization("shadowed", healthInterpretation=MAY_SPIN)]) == set()
    assert lua.update([first]) == {("v1", "Gadget")}
    assert lua.interpreter_for("v1", "Gadget") is None
    assert worker_pids(lua) == []


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("while true do pcall(function() while true do end end) end", "timed out after 1s of CPU time"),
        ("return ('a'):rep(200):find(('a-'):rep(20) .. 'b')", "timed out after 1s of CPU time"),
        ("local s = 'x' while true do s = s .. s end", "more than 64 MiB"),
        ("pcall(string.rep, 'x', 2^30) return {}", "more than 64 MiB"),
        ("xpcall(function() return ('x'):rep(2^30) end, type) return {}", "more than 64 MiB"),
    ],
)
async def test_a_runaway_script_fails_and_the_next_one_runs(lua, body, message):
    with pytest.raises(InterpreterError, match=message):
        await run(lua, body)
    assert await run(lua, "return {ok = true}") == {"ok": True}


async def test_queued_runaways_delay_another_kind_only_once(lua):
    lua.update(
        [customization(healthInterpretation=MAY_SPIN), customization("g", "Gadget", healthInterpretation=HEALTHY)]
    )
    widgets, gadgets = lua.interpreter_for("v1", "Widget"), lua.interpreter_for("v1", "Gadget")
    failures = []

    async def spin():
        with pytest.raises(InterpreterError, match="timed out"):
            await widgets.health(widget(spin=True))
        failures.append(1)

    async with anyio.create_task_group() as tasks:
        for _ in range(30):
            tasks.start_soon(spin)
        await anyio.wait_all_tasks_blocked()
        for _ in range(30):
            assert await gadgets.health(widget("Gadget"))
        # Taking turns on one worker would have let all thirty through.
        assert 1 <= len(failures) < 15
        tasks.cancel_scope.cancel()
    # The cancelled call left no answer behind for this one, and good objects of the kind still work.
    assert await widgets.health(widget())


async def test_a_worker_that_stops_answering_is_replaced(monkeypatch):
    lua = LuaSource()
    try:
        await run(lua, "return {}")
        (pid,) = worker_pids(lua)
        os.kill(pid, signal.SIGSTOP)
        with monkeypatch.context() as patch, pytest.raises(InterpreterError, match="no answer"):
            patch.setattr(supervisor, "SILENCE_SECONDS", 0.1)
            await run(lua, "return {}")
        assert await run(lua, "return {}") == {}
        (replacement,) = worker_pids(lua)
    finally:
        await lua.aclose()
    for ended in (pid, replacement):
        with pytest.raises(ProcessLookupError):
            os.kill(ended, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_the_worker_has_no_environment_and_cannot_open_files(monkeypatch):
    monkeypatch.setenv("KUBE_TOKEN", "hunter2")
    lua = LuaSource()
    try:
        await run(lua, "return {}")
        process = anyio.Path(f"/proc/{worker_pids(lua)[0]}")
        assert b"hunter2" not in await (process / "environ").read_bytes()
        assert "Max open files 0 0" in " ".join((await (process / "limits").read_text()).split())
    finally:
        await lua.aclose()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("script", ["", "while true do end"])
async def test_the_worker_ends_with_its_parent(script):
    parent = """
import os, sys, anyio, msgspec
from karmadad.interpret.lua.protocol import LuaCall
from karmadad.interpret.lua.supervisor import start_worker

async def main():
    worker = await start_worker()
    await worker.stdout.receive()
    if sys.argv[1]:
        await worker.stdin.send(msgspec.json.encode(LuaCall(sys.argv[1], "F")) + b"\\n")
    print(worker.pid, flush=True)
    os._exit(0)

anyio.run(main)
"""
    root = Path(__file__).parents[3]
    pid = int(
        (await anyio.run_process([sys.executable, "-c", parent, script], cwd=root, stderr=subprocess.STDOUT)).stdout
    )

    def running():
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        except OSError:
            return False

    with anyio.fail_after(60):
        while running():  # noqa: ASYNC110 - it is not our child, so there is nothing to wait on
            await anyio.sleep(0.05)
