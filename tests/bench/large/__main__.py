"""`make bench-large`: how the daemon behaves at scale. Name parts to run only those; all of them take over an hour."""

import argparse
import inspect

from tests.bench.large import churn, growth, members, push, workloads

PARTS = {
    "backlog": workloads.backlog,
    "growth": growth.growth,
    "agents": workloads.agents,
    "members": members.many,
    "big-member": members.big,
    "slow": members.slow,
    "churn": churn.churn,
    "push": push.push,
}

parser = argparse.ArgumentParser(prog="make bench-large ARGS=", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="|".join(PARTS))
parser.add_argument(
    "--deployments", type=int, help="for growth, the larger size (10000); for churn, how many stay (200)"
)
parser.add_argument("--minutes", type=float, help="for churn (30)")
options = parser.parse_args()
chosen = options.parts or PARTS
if unknown := [part for part in chosen if part not in PARTS]:
    parser.error(f"there is no part named {unknown[0]}")
for part in chosen:
    print(part, flush=True)
    taken = inspect.signature(PARTS[part]).parameters
    PARTS[part](**{name: value for name, value in vars(options).items() if value and name in taken})
