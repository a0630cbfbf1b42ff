"""`python -m tests.simulator`, which `make simulate` and `make mutations` call."""

import argparse
import multiprocessing
import os
import sys
import time
from functools import partial

from tests.simulator.hashing import fix_hash_seed
from tests.simulator.registry import feature_names
from tests.simulator.runner import ROUNDS_PER_SEED, prepare, run_seed


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.simulator", description="Runs seeded rounds of faults.")
    parser.add_argument("--rounds", type=int, default=100, help=f"in all; each seed runs {ROUNDS_PER_SEED}")
    parser.add_argument("--seed", type=int, default=1, help="the first; the others follow it")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes")
    parser.add_argument("--trace", action="store_true", help="show every step and log line of a round that fails")
    parser.add_argument("--keep-going", action="store_true", help="run all the seeds, and list those that fail")
    parser.add_argument("--digests", action="store_true", help="print a digest of each seed's steps")
    parser.add_argument("--features", nargs="+", choices=feature_names(), help="only these; by default all")
    parser.add_argument("--replay", nargs="+", metavar="SEED:ROUNDS", help="these seeds, each for so many rounds")
    options = parser.parse_args()
    if min(options.rounds, options.jobs) < 1:
        parser.error("--rounds and --jobs must be at least 1")
    return options


def _run(plan, whole_trace):
    return run_seed(*plan, whole_trace=whole_trace)


def _plans(options):
    """Each seed, with its number of rounds."""
    if options.replay:
        return [tuple(map(int, each.split(":"))) for each in options.replay]
    starts = range(0, options.rounds, ROUNDS_PER_SEED)
    return [(options.seed + index, min(ROUNDS_PER_SEED, options.rounds - start)) for index, start in enumerate(starts)]


def simulate(options):
    plans = _plans(options)
    wanted = sum(rounds for _, rounds in plans)
    began, rounds, failed = time.monotonic(), 0, []
    with multiprocessing.get_context("fork").Pool(min(options.jobs, len(plans))) as pool:
        for outcome in pool.imap(partial(_run, whole_trace=options.trace), plans):
            rounds += outcome.rounds
            if options.digests:
                print(f"seed {outcome.seed}: {outcome.digest}")
            if outcome.violation:
                failed.append(outcome.seed)
                print(f"\n{outcome.report(options.features)}\n", flush=True)
                if not options.keep_going:
                    break
            progress = f"{rounds} of {wanted} rounds, {len(failed)} failed, {time.monotonic() - began:.0f}s"
            if sys.stderr.isatty():
                print(progress, end="\r", file=sys.stderr)
            elif outcome.seed % 20 == 0:
                print(progress, file=sys.stderr)
    verdict = f"these seeds fail: {failed}" if failed else "none failed"
    print(f"{rounds} rounds in {time.monotonic() - began:.0f}s; {verdict}")
    return bool(failed)


def main():
    fix_hash_seed()
    options = parse_arguments()
    prepare(options.features)
    return simulate(options)


if __name__ == "__main__":
    sys.exit(main())
