"""`make bench-large`: how the daemon behaves at scale. Name parts to run only those; all of them take about an hour."""

import argparse

from tests.bench.large import churn, members, workloads

PARTS = {
    "backlog": workloads.backlog,
    "growth": workloads.growth,
    "agents": workloads.agents,
    "members": members.many,
    "big-member": members.big,
    "slow": members.slow,
    "churn": churn.churn,
}

parser = argparse.ArgumentParser(prog="make bench-large ARGS=", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="|".join(PARTS))
chosen = parser.parse_args().parts or PARTS
if unknown := [part for part in chosen if part not in PARTS]:
    parser.error(f"there is no part named {unknown[0]}")
for part in chosen:
    print(part, flush=True)
    PARTS[part]()
