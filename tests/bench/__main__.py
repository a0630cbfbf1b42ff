"""`make bench`: the daemon beside the floor, each on a fresh fleet, in one run. It reads /proc, so it needs Linux."""

import argparse
import os
import platform
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

from tests.bench import floor, scheduling, subject
from tests.bench.chart import stacked_bars
from tests.bench.scenario import on_fresh_fleet


def one_run(count, profile):
    least = on_fresh_fleet(floor.measure, count, audited=True)
    watched = on_fresh_fleet(floor.measure_watched, count, audited=True)
    ours = on_fresh_fleet(partial(subject.measure, profile=profile), count)
    figures = {
        "Delivered, s": ours["delivered"],
        "  the floor, s": least["delivered"],
        "  delivered, as a multiple of the floor": ours["delivered"] / least["delivered"],
        "  the floor with apply and watches, as a multiple": watched["delivered"] / least["delivered"],
        "Settled, s": ours["settled"],
        "  the floor settled, s": least["settled"],
        "  settled, as a multiple of the floor": ours["settled"] / least["settled"],
        "Edit until seen on all members, median ms": ours["edit"] * 1000,
        "  the floor's edit, ms": least["edit"] * 1000,
        "  edit, as a multiple of the floor": ours["edit"] / least["edit"],
        "Writes per Deployment, events included": ours["writes"],
        "Writes for one edit": ours["edit_writes"],
        "Writes for a restart and one edit": ours["restart_writes"],
        "Edit made at a restart, s": ours["restart_edit"],
        "  as a share of the floor's delivery": ours["restart_edit"] / least["delivered"],
        "Peak memory, MiB": ours["memory"],
    }
    cpu = {
        "Floor, delivered": least["cpu_delivered"],
        "Floor with apply and watches, delivered": watched["cpu_delivered"],
        "karmadad, delivered": ours["cpu_delivered"],
        "Floor, settled": least["cpu_settled"],
        "karmadad, settled": ours["cpu_settled"],
    }
    return figures, cpu


def help_ratio(runs=15):
    def fastest(*arguments):
        times = []
        for _ in range(runs):
            began = time.perf_counter()
            subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)
            times.append(time.perf_counter() - began)
        return min(times)

    return fastest("-m", "karmadad", "--help") / fastest("-c", "pass")


def main():
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("--deployments", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=1, help="report the median of this many")
    parser.add_argument("--profile", metavar="FILE", help="record the daemon's stacks there; needs py-spy")
    parser.add_argument("--chart", metavar="FILE", type=Path, help="draw the use of CPU there, as SVG")
    options = parser.parse_args()

    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    print(f"{options.deployments} Deployments to 3 members; the median, then each run\n")
    runs, cpus = zip(*(one_run(options.deployments, options.profile) for _ in range(options.runs)), strict=True)
    for row in runs[0]:
        values = [run[row] for run in runs]
        print(f"{row:<52}{median(values):>9.2f}   {' '.join(f'{value:.2f}' for value in values)}")
    bars = {bar: {part: median(cpu[bar][part] for cpu in cpus) for part in parts} for bar, parts in cpus[0].items()}
    print("\nCPU seconds")
    for bar, parts in bars.items():
        print(f"  {bar + ':':<42}{', '.join(f'{part} {seconds:.1f}' for part, seconds in parts.items())}")
    if options.chart:
        options.chart.write_text(stacked_bars(f"CPU seconds for {options.deployments:,} Deployments", bars))
    print(f"\n{'--help, as a multiple of python -c pass':<52}{help_ratio():>9.2f}\n")
    for row in scheduling.measure():
        print("{members:>5} members of {nodes:>4} nodes: {decisions_per_second:>6.0f} decisions/s".format(**row))


if __name__ == "__main__":
    main()
