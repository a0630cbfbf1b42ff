"""The main job from a wheel, from a git URL and from the single file, each with an empty environment."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest
import yaml

from karmadad.local.binaries import FOLDER_VARIABLE, Binaries
from tests.harness.bastion import Systemd, api_for, children, is_alive
from tests.harness.fleet import borrowed_fleet
from tests.harness.waiting import eventually

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(1200)]

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(program, *args, cwd):
    result = subprocess.run([program, *args], env={}, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@contextmanager
def sandbox(program, directory):
    run(program, "sandbox", "up", "--daemon", "--binaries", Binaries.locate().directory, cwd=directory)
    try:
        yield borrowed_fleet(directory / ".sandbox")
    finally:
        run(program, "sandbox", "down", cwd=directory)


def do_the_main_job(program, directory):
    """Pods become ready only if the kubelet runs, and the pool is divided only if Lua does."""
    with sandbox(program, directory) as fleet:
        fleet.host.kubectl("apply", "-f", EXAMPLES / "nginx")
        fleet.host.kubectl("rollout", "status", "deployment/nginx", "--timeout=120s")
        wanted = fleet.host.get("apps/v1", "Deployment", "nginx", "default")["spec"]["replicas"]
        assert sum(fleet.replicas("nginx", "default").values()) == wanted

        for cluster in fleet.clusters:
            cluster.install_crds(yaml.safe_load((EXAMPLES / "interpreter/crd.yaml").read_text()))
        for name in ("customization", "configmap", "workload", "policy"):
            fleet.host.kubectl("apply", "-f", EXAMPLES / f"interpreter/{name}.yaml")

        def shares():
            pools = fleet.copies("example.io/v1", "WorkerPool", "thumbnails", "default")
            return {member: pool["spec"]["workers"] for member, pool in pools.items()}

        eventually(lambda: shares() == {"member1": 4, "member2": 2}, timeout=120)
        assert "member3" in run(program, "get", "deployments", "--config", ".sandbox/karmadad.yaml", cwd=directory)
        serve_the_web_page(program, directory)


def serve_the_web_page(program, directory):
    """It reads every template and static file before it prints its URL."""
    command = [program, "ui", "--no-browser", "--config", ".sandbox/karmadad.yaml"]
    with subprocess.Popen(command, env={}, cwd=directory, stdout=subprocess.PIPE, text=True) as process:
        try:
            url, browser = process.stdout.readline().strip(), build_opener(ProxyHandler({}), HTTPCookieProcessor())
            eventually(lambda: b"policy=default/nginx" in browser.open(url).read())
        finally:
            process.terminate()


def install(build, requirement, directory):
    build(sys.executable, "-m", "venv", directory / "venv")
    build(directory / "venv/bin/pip", "install", "--quiet", requirement)
    return directory / "venv/bin/karmadad"


def test_the_wheel(build, clone, tmp_path):
    build(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, clone)
    shutil.rmtree(clone)
    program = install(build, next(tmp_path.glob("karmadad-*.whl")), tmp_path)
    assert list(tmp_path.glob("venv/lib/*/site-packages/karmadad/py.typed"))
    assert "kubectl karmada" in run(program.with_name("kubectl-karmada"), "--help", cwd=tmp_path)
    do_the_main_job(program, tmp_path)


def test_a_git_url(build, clone, tmp_path):
    program = install(build, f"git+{clone.as_uri()}", tmp_path)
    shutil.rmtree(clone)
    do_the_main_job(program, tmp_path)


def survive_a_cleaner(directory, member):
    """The daemon has run no Lua yet, so it needs the unpacked files to start a worker."""
    [unpacked] = directory.glob("_MEI*")
    before = set(unpacked.rglob("*"))
    shutil.rmtree(unpacked, ignore_errors=True)  # it may be putting files back already
    eventually(lambda: set(unpacked.rglob("*")) >= before)

    host = api_for(directory / "state/admin.kubeconfig")
    for cluster in (host, member):
        cluster.install_crds(yaml.safe_load((EXAMPLES / "interpreter/crd.yaml").read_text()))
    for name in ("customization", "configmap", "workload", "policy"):
        host.kubectl("apply", "-f", EXAMPLES / f"interpreter/{name}.yaml")
    eventually(lambda: member.find("v1", "ConfigMap", "thumbnails", "default"), timeout=120)  # only Lua names it


def test_the_single_file(build, clone, fleet, tmp_path):
    build("make", "binary", f"PYTHON={sys.executable}", cwd=clone)
    program = Path(shutil.move(clone / "dist/karmadad", tmp_path))
    shutil.rmtree(clone)
    do_the_main_job(program, tmp_path)
    run_on_a_bastion(program, fleet, tmp_path)


def run_on_a_bastion(program, fleet, tmp_path):
    """As systemd would start it."""
    run(program, "init", "--kubeconfig", fleet["member1"].kubeconfig, cwd=tmp_path)
    config = tmp_path / "karmadad.yaml"
    config.write_text(config.read_text().replace("127.0.0.1:8080", '""'))
    with Systemd(f"@karmadad-test-{os.getpid()}") as systemd:
        env = {
            "NOTIFY_SOCKET": systemd.address,
            "WATCHDOG_USEC": "30000000",
            "TMPDIR": tmp_path,  # where it unpacks itself; a killed launcher cannot tidy up
            FOLDER_VARIABLE: Binaries.locate().directory,
        }
        script = 'WATCHDOG_PID=$$ exec "$0" run --config karmadad.yaml'
        launcher = subprocess.Popen(["/bin/sh", "-c", script, program], env=env, cwd=tmp_path)
        try:
            assert {"WATCHDOG=1", "STATUS=Serving"} <= set(systemd.until("READY=1"))
            api_for(tmp_path / "state/admin.kubeconfig").kubectl("apply", "-f", EXAMPLES / "bastion/web.yaml")
            eventually(lambda: fleet["member1"].find("apps/v1", "Deployment", "web", "default"), timeout=60)
            survive_a_cleaner(tmp_path, fleet["member1"])
            launcher.send_signal(signal.SIGHUP)
            systemd.until("RELOADING=1")
            [daemon] = children(launcher.pid)
            tree = [daemon, *children(daemon)]
        finally:
            launcher.kill()
            launcher.wait()
    eventually(lambda: not any(map(is_alive, tree)))
