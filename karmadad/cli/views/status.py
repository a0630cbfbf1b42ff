"""Prints the reports of `status`."""

import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TypeVar

import click
from msgspec.structs import replace

from karmadad.api.objects import Ref
from karmadad.cli.common.output import Cell, Coloured, age, print_line, print_models, print_table
from karmadad.cli.views.autoscalers import AUTOSCALER_HEADERS, autoscaler_row, print_autoscaler
from karmadad.cli.views.scaling import QUOTA_HEADERS, SCHEDULE_HEADERS, quota_row, schedule_row
from karmadad.cli.views.services import SERVICE_HEADERS, print_shared_service, service_row
from karmadad.query.applications import ApplicationState
from karmadad.query.liveness import DaemonState
from karmadad.query.status import FleetReport, MemberState, ResourceUsage, StatusReport, WorkloadReport
from karmadad.query.unpropagated import HostSearch
from karmadad.query.workloads import CopyReport, WorkloadState
from karmadad.runtime.clock import Clock
from karmadad.util.text import truncated

T = TypeVar("T")

_LISTED = 50  # rows of a table; an outage can make thousands need attention
_NAMED_CLUSTERS = 5
_REASON_BYTES = 120
_COLOURS = {"Healthy": "green", "Unhealthy": "red", "Failed": "red"}


class StatusWatchPrinter:
    """Redraws on a terminal. Anywhere else, it prints again whenever more than a heartbeat has changed."""

    def __init__(self, output: str | None) -> None:
        self._output = output
        self._last: StatusReport | None = None

    def print(self, report: StatusReport) -> None:
        if sys.stdout.isatty() and not self._output:
            click.clear()
            print_status(report, self._output)
        elif (current := _without_heartbeats(report)) != self._last:
            if self._last and self._output != "json":
                print_line("---" if self._output else "")
            print_status(report, self._output)
            self._last = current


def _without_heartbeats(report: StatusReport) -> StatusReport:
    if isinstance(report, WorkloadReport) or report.members is None:
        return report
    return replace(report, members=[replace(member, last_heartbeat_time=None) for member in report.members])


def print_status(report: StatusReport, output: str | None) -> None:
    if output:
        print_models(report, output)
    elif isinstance(report, FleetReport):
        _print_fleet(report, Clock().now())
    else:
        _print_workload(report, Clock().now())


def _print_fleet(report: FleetReport, now: datetime) -> None:
    if report.daemon.state != "Stopped":
        print_line(f"Daemon: {report.daemon.state.lower()}; {report.daemon.message}")
    _print_if_halted(report.daemon, report.paused)
    if hold := report.deletion_hold:
        text = f"The deletion guard holds removals, beginning with {hold.cause}; {hold.outlook}"
        print_line(Coloured(f"{text}. `karmadad deletions list` shows them", "red"))
    print_line()
    headers = ["MEMBER", "MODE", "STATE", "HEARTBEAT", "VERSION", "NODES", "CPU", "MEMORY", "PODS", "OBJECTS", "NOTES"]
    if report.members is None:
        print_line("Members: unknown; you may not read Clusters")
    else:
        print_table(headers, [_member_row(member, now) for member in report.members])
    if report.applications:
        print_line()
        headers = ["APPLICATION", "HEALTHY", "REPLICAS", "ROLLOUT", "CLUSTERS"]
        _print_some(headers, report.applications, _application_row)
    if report.services:
        print_line()
        _print_some(SERVICE_HEADERS, sorted(report.services, key=lambda each: not each.problems), service_row)
    if report.autoscalers:
        print_line()
        _print_some(AUTOSCALER_HEADERS, sorted(report.autoscalers, key=lambda each: not each.problems), autoscaler_row)
    if report.schedules:
        print_line()
        _print_some(SCHEDULE_HEADERS, sorted(report.schedules, key=lambda each: not each.problems), schedule_row)
    if report.quotas:
        print_line()
        _print_some(
            QUOTA_HEADERS, sorted(report.quotas, key=lambda each: not (each.refused or each.problems)), quota_row
        )
    print_line()
    print_line(f"Propagated objects that need attention: {len(report.need_attention)} of {report.workloads}")
    troubled = sorted(report.need_attention, key=lambda each: each.policies)
    _print_some(["APPLICATION", "NAMESPACE", "NAME", "READY", "REASON"], troubled, _troubled_row)
    _print_unpropagated(report.unpropagated)


def _print_some(headers: Sequence[str], items: Sequence[T], row: Callable[[T], list[Cell]]) -> None:
    if items:
        print_table(headers, map(row, items[:_LISTED]))
    if len(items) > _LISTED:
        print_line(f"and {len(items) - _LISTED} more, which -o json lists")


def _print_unpropagated(search: HostSearch) -> None:
    if not search.objects:
        return
    print_line()
    unsearched = f", not counting {len(search.unsearched)} kinds that could not be listed" if search.unsearched else ""
    print_line(f"Objects on the host that go nowhere: {len(search.objects)}{unsearched}")
    _print_some(
        ["NAMESPACE", "NAME", "REASON"],
        search.objects,
        lambda each: [each.namespace, f"{each.kind.lower()}/{each.name}", each.reason.partition("; ")[0]],
    )


def _application_row(state: ApplicationState) -> list[Cell]:
    more = len(state.clusters) - _NAMED_CLUSTERS
    return [
        str(state.policy),
        Coloured(f"{state.objects - state.need_attention}/{state.objects}", "red" if state.need_attention else "green"),
        f"{state.ready_replicas}/{state.replicas}" if state.replicas else "-",
        state.rollout or "-",
        ",".join(state.clusters[:_NAMED_CLUSTERS]) + (f" and {more} more" if more > 0 else "") or "-",
    ]


def _troubled_row(state: WorkloadState) -> list[Cell]:
    first, *others = list(map(str, state.policies)) or ["-"]
    return [
        f"{first} (+{len(others)} more)" if others else first,
        state.namespace,
        f"{state.kind.lower()}/{state.name}",
        state.summary.removesuffix(" clusters ready"),
        _first_problem(state),
    ]


def _first_problem(state: WorkloadState) -> str:
    first, *rest = state.all_problems
    return truncated(first, _REASON_BYTES) + (f" (+{len(rest)} more)" if rest else "")


def _member_row(member: MemberState, now: datetime) -> list[Cell]:
    state = ("Ready" if member.ready else "NotReady") + (",Paused" if member.paused else "")
    return [
        member.name,
        member.mode,
        Coloured(state, "red" if not member.ready else "yellow" if member.paused else "green"),
        age(now - member.last_heartbeat_time) if member.last_heartbeat_time else "-",
        member.version or "-",
        f"{member.ready_nodes}/{member.nodes}",
        _usage(member.capacity.get("cpu")),
        _usage(member.capacity.get("memory"), 2**30, "Gi"),
        _usage(member.capacity.get("pods")),
        member.objects,
        "; ".join(member.notes),
    ]


def _usage(amount: ResourceUsage | None, unit: int = 1, suffix: str = "") -> str:
    if amount is None:
        return "-"
    return (
        "/".join(f"{value / unit:.1f}".removesuffix(".0") for value in (amount.requested, amount.allocatable)) + suffix
    )


def _print_workload(report: WorkloadReport, now: datetime) -> None:
    state = report.workload
    print_line(f"{Ref('', state.kind, state.namespace, state.name)}: {state.summary}")
    _print_if_halted(report.daemon, report.paused)
    for problem in state.problems:
        print_line(Coloured(problem, "yellow"))
    for autoscaler in report.autoscalers:
        print_autoscaler(autoscaler)
    for note in (*report.notes, *(text for each in report.schedules for text in (each.summary, *each.problems))):
        print_line(note)
    if state.copies:
        print_line()
        print_table(["CLUSTER", "DESIRED", "READY", "STATE", "REASON"], [_copy_row(copy, now) for copy in state.copies])
    for shared in report.services:
        print_shared_service(shared)


def _copy_row(copy: CopyReport, now: datetime) -> list[Cell]:
    heard = f", last heartbeat {age(now - copy.last_heartbeat_time)} ago" if copy.last_heartbeat_time else ""
    counts: list[Cell] = ["-" if count is None else count for count in (copy.desired, copy.ready)]
    return [
        copy.cluster,
        *counts,
        Coloured(copy.state, _COLOURS.get(copy.state, "yellow")),
        "; ".join(filter(None, [copy.reason + heard, *copy.remarks])),
    ]


def _print_if_halted(daemon: DaemonState, paused: bool) -> None:
    if daemon.state == "Stopped":
        print_line(Coloured(f"The daemon is not running, so this may be out of date; {daemon.message}", "red"))
    if paused:
        print_line(Coloured("The fleet is paused: no member is written to until `karmadad resume`", "yellow"))
