"""Breaks safety checks one at a time, to show that the simulator can fail. `make mutations` runs this.

A mutation is made in the source's text as it is imported, in a process of its own. No file changes.
"""

import argparse
import importlib.abc
import importlib.machinery
import importlib.util
import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.simulator.hashing import fix_hash_seed

_SOURCE = Path(__file__).parents[2]


class Mutation(NamedTuple):
    """One safety check, and the text that breaks it."""

    name: str
    path: str
    check: str
    broken: str
    seed: int = 1  # where the search begins: one that caught it, though changes to the code alter what a seed draws
    features: tuple[str, ...] = ()  # only these, so that acts that are added later do not dilute the search

    def source(self):
        text = (_SOURCE / self.path).read_text()
        if (count := text.count(self.check)) != 1:
            raise LookupError(f"{self.name}: {self.path} has {self.check!r} {count} times; update the mutation")
        return text.replace(self.check, self.broken)


MUTATIONS = (
    Mutation(
        "repairs-never-slow-down",
        "karmadad/core/apply/contests.py",
        "FIRST_INTERVAL * 2.0 ** min(self.repairs - 1, 32)",
        "FIRST_INTERVAL",
        features=("contests",),
    ),
    Mutation(
        "a-copied-slice-outlives-its-source",
        "karmadad/core/services/slices.py",
        "for each in copies if each.source[0] in order.kept}",
        "for each in copies}",
        features=("services",),
    ),
    Mutation(
        "endpoints-are-withdrawn-before-the-first-list",
        "karmadad/core/services/routing.py",
        "kept=[name for name in unheard if name != own] if consumes else [],",
        "kept=[],",
        features=("services",),
    ),
    Mutation(
        "an-autoscaler-forgets-its-window",
        "karmadad/core/autoscaling/behavior.py",
        "if _is_within(window, until, now))]",
        "if False)]",
        features=("autoscaling",),
    ),
    Mutation(
        "a-scale-down-without-a-members-metrics",
        "karmadad/core/autoscaling/decision.py",
        "if missing or failures else wanted",
        "if failures else wanted",
        features=("autoscaling",),
    ),
    Mutation(
        "every-cluster-takes-a-policy-revision-at-once",
        "karmadad/core/rollout/projection.py",
        "self.revisions.get(self.progress.revision_of(cluster))",
        "self.revisions.get(self.progress.target)",
        seed=2,
    ),
    Mutation(
        "a-restart-for-metadata",
        "karmadad/core/restarts.py",
        '("data", "binaryData", "stringData")',
        '("data", "metadata")',
        seed=4,
    ),
    Mutation("no-restart", "karmadad/planner/restarts.py", "due = {} if is_early else arrived", "due = {}", seed=4),
    Mutation(
        "the-guard-is-not-obeyed",
        "karmadad/controllers/propagation/gate.py",
        "is GuardVerdict.CONFIRMED else",
        "is not None else",
    ),
    Mutation(
        "a-deleted-binding-is-an-order",
        "karmadad/controllers/propagation/finalizer.py",
        "else _Evidence.STILL_WANTED",
        "else _Evidence.INTENDED",
    ),
    Mutation(
        "no-wait-for-the-replacement",
        "karmadad/planner/copies.py",
        "needs_no_replacement or departures.replacement_applied(",
        "True or departures.replacement_applied(",
        seed=2,
        features=("protections",),
    ),
    Mutation(
        "a-quota-forgets-writes-under-way",
        "karmadad/core/quota/ledger.py",
        "if other != key:",
        "if False:",
        seed=7,
        features=("quotas",),
    ),
    Mutation(
        "larger-pods-pass-a-quota",
        "karmadad/planner/copies.py",
        "if plan.over_quota:",
        "if False:",
        seed=10,
        features=("quotas",),
    ),
    Mutation(
        "members-do-not-keep-their-counts",
        "karmadad/planner/copies.py",
        "obj = retaining(obj)",
        "pass",
        features=("member_autoscalers",),
    ),
    Mutation(
        "no-wait-for-its-health",
        "karmadad/core/failover/departures.py",
        "healthy = [copy.healthy for",
        "healthy = [True for",
    ),
    Mutation(
        "shares-shrink-before-others-are-ready",
        "karmadad/core/failover/failback.py",
        "replicas=max(each.replicas, before.get(each.name, 0))",
        "replicas=each.replicas",
        seed=2,
    ),
    Mutation(
        "a-service-leaves-first",
        "karmadad/controllers/failover/users.py",
        "return user is not None",
        "return False",
        seed=2,
    ),
    Mutation(
        "only-the-binding-protects",
        "karmadad/controllers/propagation/protections.py",
        "preserved or _any_preserves([*versions, *present])",
        "preserved",
    ),
    Mutation(
        "a-move-takes-the-claims",
        "karmadad/member/remover.py",
        "and ownership.makes_claims(live):",
        "and False:",
    ),
    Mutation(
        "a-move-deletes-a-volume-claim",
        "karmadad/member/remover.py",
        "if how is Removal.KEEP_DATA:",
        "if False:",
    ),
    Mutation(
        "any-cluster-is-the-member",
        "karmadad/member/identity.py",
        "if objection := self._objection(found):",
        'if objection := "":',
    ),
    Mutation(
        "unmanaged-objects-are-adopted",
        "karmadad/member/applier.py",
        "if foreign and not ownership.may_overwrite(",
        'if foreign and step.ref.kind == "Namespace" and not ownership.may_overwrite(',
    ),
    Mutation(
        "a-vanished-job-runs-again",
        "karmadad/core/completion.py",
        "if previous is None or not runs_to_completion(manifest):",
        "if True:",
    ),
    Mutation(
        "a-leader-never-gives-up",
        "karmadad/kube/election.py",
        "return self._renewed_at + self._deadline - self._clock.uptime()",
        "return self._renewed_at + 10 * self._deadline - self._clock.uptime()",
    ),
    Mutation(
        "a-new-leader-trusts-its-caches",
        "karmadad/runtime/manager.py",
        "if catch_up and start is",
        "if False and start is",
    ),
)


class _MutatingImporter(importlib.abc.MetaPathFinder, importlib.machinery.SourceFileLoader):
    def __init__(self, mutation):
        super().__init__(mutation.path.removesuffix(".py").replace("/", "."), str(_SOURCE / mutation.path))
        self._text = mutation.source()

    def find_spec(self, name, *_):
        return importlib.util.spec_from_loader(name, self) if name == self.name else None

    def get_code(self, _name):
        return compile(self._text, self.path, "exec")


def _first_failure(mutation, features, seeds, rounds=None):
    """Runs in a new process, which has not imported karmadad."""
    assert "karmadad" not in sys.modules
    if mutation:
        sys.meta_path.insert(0, _MutatingImporter(mutation))
    from tests.simulator import runner

    runner.prepare(features)
    outcomes = (runner.run_seed(seed, rounds or runner.ROUNDS_PER_SEED) for seed in seeds)
    return next(((each.seed, each.rounds, each.violation, each.trace) for each in outcomes if each.violation), None)


def _apart(*arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_first_failure, arguments)


def _hunt(mutation, most):
    """A seed counts only if it passes without the mutation."""
    first, end = mutation.seed, mutation.seed + most
    while found := _apart(mutation, mutation.features, range(first, end)):
        seed, rounds, *_ = found
        if not _apart(None, mutation.features, [seed], max(rounds, 1)):
            return found
        first = seed + 1
    return None


def main():
    fix_hash_seed()
    parser = argparse.ArgumentParser(prog="python -m tests.simulator.mutations", description=__doc__)
    parser.add_argument("names", nargs="*", help="of mutations; by default all")
    parser.add_argument("--seeds", type=int, default=60, help="the most to try for each")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes")
    parser.add_argument("--trace", action="store_true", help="show how each was caught")
    options = parser.parse_args()
    if unknown := set(options.names).difference(each.name for each in MUTATIONS):
        parser.error(f"there is no mutation named {', '.join(sorted(unknown))}")
    chosen = [each for each in MUTATIONS if each.name in options.names or not options.names]
    try:
        for mutation in chosen:
            mutation.source()
    except (LookupError, OSError) as error:
        return str(error)

    caught = 0
    with ThreadPoolExecutor(options.jobs) as threads:
        for mutation, found in zip(chosen, threads.map(partial(_hunt, most=options.seeds), chosen), strict=True):
            if found:
                seed, rounds, violation, trace = found
                caught += 1
                print(f"{mutation.name}: caught by seed {seed}, round {rounds}: {violation[:140]}", flush=True)
                print(f"{trace}\n" * options.trace, end="")
            else:
                print(f"{mutation.name}: NOT caught by {options.seeds} seeds", flush=True)
    print(f"{caught} of {len(chosen)} mutations caught")
    return caught < len(chosen)


if __name__ == "__main__":
    sys.exit(main())
