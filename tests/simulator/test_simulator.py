"""The simulator's share of `make test`. It runs in processes of its own, which have a fixed PYTHONHASHSEED."""

import asyncio
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.simulator.mutations import MUTATIONS
from tests.simulator.simulation import Simulation, Violation

ROUNDS = 60
# Each has failed once, in the round that is given, and is replayed with the features that there were then. Changes to
# the code alter what a seed draws, so the fault that it found also has a test of its own.
FAILED_SEEDS = {
    "deletion_guard handovers jobs own_trouble protections restarts rollouts": """
        1:8 2:10 3:5 4:7 6:8 12:6 15:8 16:3 24:4 27:2 30:6 32:5 38:8 83:6 90:5 135:9 136:6 164:2 180:1 196:5 199:3
        200:7 203:10 217:3 219:9 230:6 231:1 257:9 275:3 297:9 307:1 318:5 376:9 426:6 427:3 428:9 432:5 462:9 470:9
        606:7 617:1 630:10 665:1 706:10 735:2 742:9 780:3 901:5 903:6 991:1
    """,
    "services": "3:9 5:8",
    "deletion_guard restarts rollouts services": "8:6",
    "autoscaling cron_scaling deletion_guard drains handovers jobs member_autoscalers own_trouble policy_rollouts"
    " protections quotas restarts rollouts services": """
        25:3 50:4 3227:2 3475:7 3643:7 3667:8 3755:6 3775:7 3782:8 3847:7 3954:7 3998:4 4173:6
    """,
    "autoscaling contests cron_scaling deletion_guard drains handovers jobs member_autoscalers own_trouble"
    " policy_rollouts protections quotas restarts rollouts services": "4548:9 4642:6 4738:1 4758:2",
}

pytestmark = pytest.mark.timeout(1200)


def run(module, *arguments):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def simulate(*options):
    return run("tests.simulator", "--jobs", 1, *options)


def test_no_rule_is_broken_and_every_round_converges():
    assert f"{ROUNDS} rounds in" in simulate("--rounds", ROUNDS)


@pytest.mark.parametrize("features", FAILED_SEEDS)
def test_the_seeds_that_once_failed(features):
    seeds = FAILED_SEEDS[features].split()
    rounds = sum(int(each.partition(":")[2]) for each in seeds)

    output = simulate("--keep-going", "--features", *features.split(), "--replay", *seeds)

    assert f"{rounds} rounds in" in output


def test_a_seed_replays_step_for_step_whatever_ran_before_it():
    outputs = (simulate("--digests", "--replay", *seeds) for seeds in (["1:1", "2:2"], ["2:2"]))
    after_another, alone = (dict(re.findall(r"seed (\d): (\w+)", output)) for output in outputs)

    assert after_another["2"] == alone["2"] != after_another["1"]


def test_a_task_that_will_not_end_fails_the_seed(tmp_path):
    async def spin():
        while True:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0)

    sim = Simulation(1, tmp_path)
    sim.fleet.loop.set_exception_handler(lambda *_: None)  # the task is destroyed while it is pending
    sim.fleet.spawn(spin)
    with pytest.raises(Violation, match="busy loop"):
        sim.wait(1)

    with pytest.raises(Violation, match="does not end"):
        sim.close()


@pytest.mark.parametrize("mutation", MUTATIONS, ids=lambda each: each.name)
def test_a_mutation_still_fits_the_source(mutation):
    compile(mutation.source(), mutation.path, "exec")


def test_a_broken_check_is_caught():
    output = run("tests.simulator.mutations", "no-wait-for-the-replacement")

    assert "rule_04_the_last_copy_stays" in output
