"""The daemon, as a process with default settings, on the same scenario as the floor."""

import compileall
import subprocess
import tempfile
import time
from contextlib import aclosing, contextmanager
from pathlib import Path
from statistics import median

import anyio
from anyio import to_thread

import karmadad
from karmadad.api.binding import RESOURCE_BINDING
from karmadad.kube import wire
from karmadad.kube.client import Query
from tests.bench.scenario import DEPLOYMENT, NAMESPACE, count, events, image_patch, time_edit, time_edits
from tests.bench.usage import ServersCpu, cpu_seconds, memory
from tests.harness.daemon import SHORT_TIMERS, DaemonProcess

POLL = 0.2


def compile_karmadad():
    """As pip does when it installs. In a checkout, the first start would otherwise spend half a second on that."""
    compileall.compile_dir(Path(karmadad.__file__).parent, quiet=1)


@contextmanager
def default_daemon(scenario, command="run", **config):
    compile_karmadad()
    directory = Path(tempfile.mkdtemp(dir=scenario.directory))
    daemon = DaemonProcess(scenario.fleet, directory, {**dict.fromkeys(SHORT_TIMERS), **config}, command=command)
    try:
        yield daemon
    finally:
        daemon.close()


async def until_delivered(scenario, copies=None):
    """`copies` is the number on each member, if that is not all of them."""
    for member in scenario.members:
        while await count(member, DEPLOYMENT) < (copies or len(scenario.templates)):  # noqa: ASYNC110 - polling is the measure
            await anyio.sleep(POLL)


async def until_settled(scenario):
    def note(binding):
        conditions = binding.get("status", {}).get("conditions", ())
        if any(each["type"] == "FullyApplied" and each["status"] == "True" for each in conditions):
            pending.discard(binding["spec"]["resource"]["name"])

    pending = {template["metadata"]["name"] for template in scenario.templates}
    path = wire.collection_path(RESOURCE_BINDING, NAMESPACE)
    while pending:  # the server ends a watch that falls behind
        async for page in scenario.host.pages(Query(RESOURCE_BINDING, NAMESPACE)):
            for binding in page.items:
                note(binding)
        params = {"watch": "1", "resourceVersion": page.version}
        async with scenario.host.stream(path, params) as stream, aclosing(events(stream)) as bindings:
            while pending and (binding := await anext(bindings, None)):
                if binding["kind"] != "Status":
                    note(binding)


async def until_quiet(daemon):
    """Until nothing has been queued or under way for a second, so that every write behind has been made."""
    quiet = 0
    while not await to_thread.run_sync(daemon.is_ready):  # noqa: ASYNC110
        await anyio.sleep(POLL)
    while quiet < 3:
        await anyio.sleep(0.5)
        busy = ("workqueue_depth", "workqueue_unfinished_work_seconds")
        samples = await to_thread.run_sync(daemon.metrics)
        quiet = 0 if any(sample.value for sample in samples if sample.name in busy) else quiet + 1


def editor(scenario):
    return lambda name, image: scenario.host.patch(DEPLOYMENT, NAMESPACE, name, image_patch(image))


async def time_edit_at_restart(scenario, daemon):
    """The edit is made as the process starts, so the time includes Python's start and the loading of every cache."""

    async def edit(name, image):
        daemon.start(wait=False)
        await editor(scenario)(name, image)

    daemon.stop()
    return await time_edit(scenario, scenario.templates[-1]["metadata"]["name"], "nginx:restarted", edit)


@contextmanager
def profiled(daemon, output):
    if output is None:
        yield
        return
    command = [
        "py-spy",
        "record",
        "--nonblocking",
        "--rate",
        "250",
        "--format",
        "raw",
        "--pid",
        str(daemon.pid),
        "--output",
        output,
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as spy:
        try:
            yield
        finally:
            spy.send_signal(2)


async def measure(scenario, profile=None, *, edits=True):
    with default_daemon(scenario) as daemon:
        audit, servers, began = scenario.fleet.audit(), ServersCpu(scenario.fleet), time.perf_counter()

        def cpu():
            return {"the client": cpu_seconds(daemon), **servers.read()}

        daemon.start(wait=False)
        with profiled(daemon, profile), anyio.fail_after(3600):
            await until_delivered(scenario)
            result = {"delivered": time.perf_counter() - began, "cpu_delivered": cpu()}
            await until_settled(scenario)
            result |= {"settled": time.perf_counter() - began, "cpu_settled": cpu()}
        await until_quiet(daemon)
        result["cpu_quiet"] = cpu()  # events and the policies' labels follow the statuses
        result["writes"] = (len(audit.all()) - len(audit.leases())) / len(scenario.templates)
        result["memory"] = memory(daemon)
        if not edits:
            return result

        edit = editor(scenario)
        result["edit"] = median(await time_edits(scenario, edit))
        await until_quiet(daemon)
        audit.mark()
        await time_edit(scenario, "app-0", "nginx:counted", edit)
        await until_quiet(daemon)
        result["edit_writes"] = len(audit.all()) - len(audit.leases())

        audit.mark()
        result["restart_edit"] = await time_edit_at_restart(scenario, daemon)
        await until_quiet(daemon)
        result["restart_writes"] = len(audit.all()) - len(audit.leases())
        result["memory"] = max(result["memory"], memory(daemon))
        return result
