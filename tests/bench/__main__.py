"""`make bench`: the daemon beside the floors, each on a fresh fleet, in one run. It needs Linux, for /proc."""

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


def beside_the_floors(options):
    count = options.deployments
    small = on_fresh_fleet(floor.measure_schemaless, count, audited=True, schemas=False)
    watched = on_fresh_fleet(floor.measure_watched, count, audited=True) if options.watched else None
    least = on_fresh_fleet(floor.measure, count, audited=True)
    ours = on_fresh_fleet(partial(subject.measure, profile=options.profile), count)
    figures, cpu = {}, {}
    for end in ("delivered", "settled"):
        figures |= {
            f"{end.capitalize()}, s": ours[end],
            f"  the floor {end}, s": least[end],
            f"  {end}, as a multiple of the floor": ours[end] / least[end],
            f"  the schemaless floor {end}, s": small[end],
            f"  {end}, as a multiple of the schemaless floor": ours[end] / small[end],
        }
        cpu |= {f"Schemaless floor, {end}": small[f"cpu_{end}"], f"Floor, {end}": least[f"cpu_{end}"]}
        if watched and end in watched:
            figures["  the floor with apply and watches, as a multiple"] = watched[end] / least[end]
            cpu[f"Floor with apply and watches, {end}"] = watched[f"cpu_{end}"]
        cpu[f"karmadad, {end}"] = ours[f"cpu_{end}"]
    cpu["karmadad, quiet"] = ours["cpu_quiet"]
    figures |= {
        "The daemon's CPU until settled, s": ours["cpu_settled"]["the client"],
        "  as a share of the floor's settling time": ours["cpu_settled"]["the client"] / least["settled"],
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
    return figures, cpu


def alone(options):
    ours = on_fresh_fleet(partial(subject.measure, profile=options.profile, edits=False), options.deployments)
    figures = {
        "Delivered, s": ours["delivered"],
        "Settled, s": ours["settled"],
        "Writes per Deployment, events included": ours["writes"],
        "Peak memory, MiB": ours["memory"],
    }
    return figures, {f"karmadad, {end}": ours[f"cpu_{end}"] for end in ("delivered", "settled", "quiet")}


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
    parser.add_argument("--watched", action="store_true", help="also run the floor with apply and open watches")
    parser.add_argument("--alone", action="store_true", help="only the daemon, and no edits: to compare two versions")
    options = parser.parse_args()

    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    print(f"{options.deployments} Deployments to 3 members; the median, then each run\n")
    one_run = alone if options.alone else beside_the_floors
    runs, cpus = zip(*(one_run(options) for _ in range(options.runs)), strict=True)
    for row in runs[0]:
        values = [run[row] for run in runs]
        print(f"{row:<52}{median(values):>9.2f}   {' '.join(f'{value:.2f}' for value in values)}")
    bars = {bar: {part: median(cpu[bar][part] for cpu in cpus) for part in parts} for bar, parts in cpus[0].items()}
    print("\nCPU seconds")
    for bar, parts in bars.items():
        print(f"  {bar + ':':<42}{', '.join(f'{part} {seconds:.1f}' for part, seconds in parts.items())}")
    if options.chart:
        options.chart.write_text(stacked_bars(f"CPU seconds for {options.deployments:,} Deployments", bars))
    if options.alone:
        return
    print(f"\n{'--help, as a multiple of python -c pass':<52}{help_ratio():>9.2f}\n")
    for row in scheduling.measure():
        print("{members:>5} members of {nodes:>4} nodes: {decisions_per_second:>6.0f} decisions/s".format(**row))


if __name__ == "__main__":
    main()
