"""Every metric that karmadad serves.

Where Karmada or client-go has the metric, its name, labels and buckets are theirs, so existing dashboards work.
No label names a workload.
"""

import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib import metadata
from time import monotonic
from typing import NamedTuple, Protocol
from weakref import WeakValueDictionary

from prometheus_client import Counter, Gauge, Histogram

from karmadad.runtime.metric_registry import MetricRegistry

_MEMBER = "member_cluster"
# Karmada's counters that lack the `_total` which prometheus_client insists on adding.
_BARE_COUNTERS = (b"create_resource_to_cluster", b"update_resource_to_cluster", b"delete_resource_from_cluster")
# The gauges that are counted for each scrape. One has a series only where its count is above 0.
_CENSUS = {
    "karmadad_unhealthy_workloads": ("Copies that are not healthy, or not known to be.", "namespace", _MEMBER),
    "karmadad_out_of_sync_workloads": ("Copies that lack what the host has for them.", "namespace", _MEMBER),
    "karmadad_unplaced_workloads": ("Templates that cannot be placed as their policies ask.", "namespace"),
    "karmadad_failed_rollouts": ("Rollouts that have failed or were rolled back.", "namespace"),
    "karmadad_waiting_rollouts": ("Rollouts that wait for an operator or for a member.", "namespace", "reason"),
    "karmadad_member_autoscaled_workloads": ("Templates that members' own autoscalers scale.", "namespace", "conflict"),
    "karmadad_quota_refused_workloads": ("Templates that a quota refuses more.", "namespace"),
    "karmadad_quota_resources": ("Limits of quotas, and their use.", "namespace", "quota", "resource", "type"),
}


def _exponential(start: float, factor: float, count: int) -> list[float]:
    """Bounds by repeated multiplication, as Go computes them, so that the `le` labels are the same."""
    bounds = [start]
    while len(bounds) < count:
        bounds.append(bounds[-1] * factor)
    return bounds


_TO_2S = _exponential(0.001, 2, 12)
_TO_16S = _exponential(0.001, 2, 15)
_TO_4M = _exponential(0.001, 2, 19)
_QUEUE_BUCKETS = _exponential(1e-8, 10, 12)
_GO_DEFAULT = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Queue(Protocol):
    """What the gauges read from a work queue when they are scraped."""

    name: str

    def __len__(self) -> int: ...

    def running_for(self) -> list[float]: ...


class QueueMeters(NamedTuple):
    """The metrics that a work queue updates itself."""

    adds: Counter
    retries: Counter
    queue_duration: Histogram
    work_duration: Histogram


class EtcdMeters(NamedTuple):
    """The sizes of an embedded host's etcd."""

    size: Gauge
    in_use: Gauge
    quota: Gauge
    disk_free: Gauge


class BackupMeters(NamedTuple):
    """How an embedded host's scheduled backups are doing."""

    age: Gauge
    interval: Gauge
    failures: Counter


class GatewayMeters(NamedTuple):
    """How much the gateway is used."""

    requests: Counter
    open_requests: Gauge
    connections: Gauge
    refused_connections: Counter


class AutoscalingMeters(NamedTuple):
    """What FederatedHPAs do."""

    passes: Counter
    rescales: Counter
    read_duration: Histogram
    missing: Gauge


class ServiceMeters(NamedTuple):
    """What Services across clusters do."""

    slice_writes: Counter
    members: Gauge


class Metrics(MetricRegistry):
    """An attribute is named after its metric, less any `karmada_` or `karmadad_` prefix, `_total` and `_seconds`."""

    def __init__(self) -> None:
        super().__init__(_CENSUS, _BARE_COUNTERS)
        self._queues: WeakValueDictionary[str, Queue] = WeakValueDictionary()
        self._queue_names: set[str] = set()
        self._define_members()
        self._define_propagation()
        self._define_scheduling()
        self._define_queues()
        self._define_process()

    def _define_members(self) -> None:
        def gauge(name: str, text: str) -> Gauge:
            return self._gauge(name, text, _MEMBER)

        self.cluster_ready_state = gauge("cluster_ready_state", "1 if the member is ready, else 0.")
        self.cluster_node_number = gauge("cluster_node_number", "Nodes in the member.")
        self.cluster_ready_node_number = gauge("cluster_ready_node_number", "Ready nodes in the member.")
        self.cluster_cpu_allocatable_number = gauge("cluster_cpu_allocatable_number", "Cores that pods can request.")
        self.cluster_cpu_allocated_number = gauge("cluster_cpu_allocated_number", "Cores that pods have requested.")
        self.cluster_memory_allocatable_bytes = gauge("cluster_memory_allocatable_bytes", "Memory pods can request.")
        self.cluster_memory_allocated_bytes = gauge("cluster_memory_allocated_bytes", "Memory pods have requested.")
        self.cluster_pod_allocatable_number = gauge("cluster_pod_allocatable_number", "Pods that the nodes can hold.")
        self.cluster_pod_allocated_number = gauge("cluster_pod_allocated_number", "Pods that the nodes hold.")
        self.cluster_sync_status_duration = self._histogram(
            "cluster_sync_status_duration_seconds", "Time to collect a member's status.", _GO_DEFAULT, _MEMBER
        )
        self.orphans = gauge("karmadad_orphans", "Objects of this fleet on the member that no binding accounts for.")
        self.agent_credentials_expiry_timestamp = gauge(
            "karmadad_agent_credentials_expiry_timestamp_seconds", "When the agent's token for the host expires."
        )
        self.paused = gauge("karmadad_paused", "1 while writes to the member are paused, else 0.")

    def _define_propagation(self) -> None:
        self.resource_match_policy_duration = self._histogram(
            "resource_match_policy_duration_seconds", "Time to find a template's policy.", _TO_2S
        )
        self.resource_apply_policy_duration = self._histogram(
            "resource_apply_policy_duration_seconds", "Time to claim a template and bind it.", _TO_2S, "result"
        )
        self.binding_sync_work_duration = self._histogram(
            "binding_sync_work_duration_seconds", "Time to render a binding's Works.", _TO_2S, "result"
        )
        self.work_sync_workload_duration = self._histogram(
            "work_sync_workload_duration_seconds", "Time to apply a Work to its member.", _TO_2S, "result"
        )
        self.policy_apply_attempts = self._counter("policy_apply_attempts", "Attempts to apply a policy.", "result")
        self.policy_preemption = self._counter("policy_preemption", "Templates taken from another policy.", "result")
        write = ("result", "apiversion", "kind", _MEMBER)
        self.create_resource_to_cluster = self._counter(
            "create_resource_to_cluster", "Objects created on members.", *write, "recreate"
        )
        self.update_resource_to_cluster = self._counter(
            "update_resource_to_cluster", "Objects updated on members.", *write, "operationResult"
        )
        self.delete_resource_from_cluster = self._counter(
            "delete_resource_from_cluster", "Objects deleted from members.", *write
        )
        self.propagation_latency = self._histogram(
            "karmadad_propagation_latency_seconds", "Time from a template's change to its apply on a member.", _TO_4M
        )
        self.rollout_events = self._counter("karmadad_rollout_events", "Steps of staged rollouts.", "reason")
        self.held_deletions = self._gauge("karmadad_held_deletions", "Templates whose removals the guard is holding.")
        self.write_behind_backlog = self._gauge("karmadad_write_behind_backlog", "Writes that the host is still owed.")

    def _define_scheduling(self) -> None:
        attempt = ("result", "schedule_type")
        self.scheduler_schedule_attempts = self._counter(
            "karmada_scheduler_schedule_attempts", "Attempts to schedule a binding.", *attempt
        )
        self.scheduler_e2e_scheduling_duration = self._histogram(
            "karmada_scheduler_e2e_scheduling_duration_seconds", "Time to schedule a binding.", _TO_16S, *attempt
        )
        self.scheduler_scheduling_algorithm_duration = self._histogram(
            "karmada_scheduler_scheduling_algorithm_duration_seconds", "Time per step.", _TO_16S, "schedule_step"
        )
        self.scheduler_queue_incoming_bindings = self._counter(
            "karmada_scheduler_queue_incoming_bindings", "Bindings queued for scheduling, by cause.", "event"
        )
        self.scheduler_pending_bindings = self._gauge(
            "scheduler_pending_bindings", "Bindings that wait to be scheduled.", "queue"
        )
        self.eviction_queue_depth = self._gauge("eviction_queue_depth", "Evictions that wait for their turn.", "name")
        self.eviction_kind = self._gauge(
            "eviction_kind_total", "Bindings that wait to be evicted from a member.", _MEMBER, "resource_kind"
        )
        self.eviction_processing_latency = self._histogram(
            "eviction_processing_latency_seconds", "Time to process an eviction.", _TO_16S, "name"
        )
        self.eviction_processing = self._counter("eviction_processing", "Evictions processed.", "name", "result")

    def _define_queues(self) -> None:
        self.workqueue_adds = self._counter("workqueue_adds", "Keys added to the queue.", "name")
        self.workqueue_retries = self._counter("workqueue_retries", "Reconciles that failed and are retried.", "name")
        self.workqueue_depth = self._gauge("workqueue_depth", "Keys that wait in the queue.", "name")
        self.workqueue_queue_duration = self._histogram(
            "workqueue_queue_duration_seconds", "Time that a key waited in the queue.", _QUEUE_BUCKETS, "name"
        )
        self.workqueue_work_duration = self._histogram(
            "workqueue_work_duration_seconds", "Time that a reconcile took.", _QUEUE_BUCKETS, "name"
        )
        self.workqueue_unfinished_work = self._gauge(
            "workqueue_unfinished_work_seconds", "Time that all running reconciles have taken so far.", "name"
        )
        self.workqueue_longest_running_processor = self._gauge(
            "workqueue_longest_running_processor_seconds", "Age of the oldest running reconcile.", "name"
        )

    def _define_process(self) -> None:
        self.api_requests = self._counter(
            "karmadad_api_requests", "Requests to API servers.", "cluster", "verb", "code"
        )
        self.event_loop_lag = self._histogram(
            "karmadad_event_loop_lag_seconds", "Time by which the event loop was late for a timer.", _TO_16S
        )
        self.leader = self._gauge("karmadad_leader", "1 if this process is the leader, else 0.")
        build = {
            "git_version": _version(),
            **dict.fromkeys(("git_commit", "git_short_commit", "git_tree_state", "build_date", "go_version"), ""),
            "compiler": f"{sys.implementation.name} {platform.python_version()}",
            "platform": f"{sys.platform}/{platform.machine()}",
        }
        self.build_info = self._gauge("karmada_build_info", "Always 1; the labels describe the build.", *build)
        self.build_info.labels(**build).set(1)

    @cached_property
    def etcd(self) -> EtcdMeters:
        """These are served from their first use on, so a daemon with no embedded host has none."""
        return EtcdMeters(
            self._gauge("karmadad_etcd_size_bytes", "Size of the embedded etcd's database file."),
            self._gauge("karmadad_etcd_in_use_bytes", "The part of that file that holds data."),
            self._gauge("karmadad_etcd_quota_bytes", "Size at which the embedded etcd refuses writes."),
            self._gauge("karmadad_etcd_disk_free_bytes", "Free space on the disk of the embedded host."),
        )

    @cached_property
    def backups(self) -> BackupMeters:
        """Likewise served only where backups are scheduled."""
        return BackupMeters(
            self._gauge("karmadad_backup_age_seconds", "Age of the newest scheduled backup; +Inf if there is none."),
            self._gauge("karmadad_backup_interval_seconds", "How often a backup is due."),
            self._counter("karmadad_backup_failures", "Scheduled backups that failed."),
        )

    @cached_property
    def gateway(self) -> GatewayMeters:
        """Likewise served only where the gateway is on."""
        return GatewayMeters(
            self._counter("karmadad_gateway_requests", "Requests to the gateway that have ended.", "verb", "code"),
            self._gauge("karmadad_gateway_open_requests", "Requests and streams that the gateway is serving."),
            self._gauge("karmadad_gateway_connections", "Open connections to the gateway."),
            self._counter("karmadad_gateway_refused_connections", "Connections that were past the gateway's limits."),
        )

    @cached_property
    def notifications(self) -> Counter:
        """Likewise served only where there are receivers."""
        return self._counter("karmadad_notifications", "Attempts to post a message.", "receiver", "result")

    @cached_property
    def services(self) -> ServiceMeters:
        """Likewise served only once a Service is shared."""
        return ServiceMeters(
            self._counter("karmadad_endpoint_slice_writes", "Writes of copied EndpointSlices.", _MEMBER),
            self._gauge("karmadad_shared_services", "Shared Services, by a member's state in them.", _MEMBER, "state"),
        )

    @cached_property
    def autoscaling(self) -> AutoscalingMeters:
        """Likewise served only once there is a FederatedHPA."""
        return AutoscalingMeters(
            self._counter("karmadad_autoscaler_passes", "Passes of FederatedHPAs.", "result"),
            self._counter("karmadad_autoscaler_rescales", "Changes of replicas by FederatedHPAs.", "direction"),
            self._histogram("karmadad_autoscaler_read_duration_seconds", "Time to read all members' load.", _TO_16S),
            self._gauge("karmadad_autoscalers_missing_metrics", "FederatedHPAs that lack a member's metrics.", _MEMBER),
        )

    @cached_property
    def cron_firings(self) -> Counter:
        """Likewise served only once a CronFederatedHPA has fired."""
        return self._counter("karmadad_cron_firings", "Attempts to fire the rules of a CronFederatedHPA.", "result")

    def track_queue(self, queue: Queue) -> QueueMeters:
        """Serve a queue's metrics for as long as it exists. Its gauges are read only when scraped."""
        self._queues[queue.name] = queue
        self._queue_names.add(queue.name)
        return QueueMeters(
            self.workqueue_adds.labels(queue.name),
            self.workqueue_retries.labels(queue.name),
            self.workqueue_queue_duration.labels(queue.name),
            self.workqueue_work_duration.labels(queue.name),
        )

    def drop_cluster(self, name: str) -> None:
        """Remove every series of a member that has left."""
        self._drop(_MEMBER, name)
        self._drop("cluster", name)

    def _before_collection(self) -> None:
        queues = dict(self._queues)
        for name in self._queue_names - queues.keys():
            self._drop("name", name)
        self._queue_names = set(queues)
        for name, queue in queues.items():
            running = queue.running_for()
            self.workqueue_depth.labels(name).set(len(queue))
            self.workqueue_unfinished_work.labels(name).set(sum(running))
            self.workqueue_longest_running_processor.labels(name).set(max(running, default=0))


@contextmanager
def timed(histogram: Histogram) -> Iterator[None]:
    """Observes how long the block takes, under the label `result`."""
    began, result = monotonic(), "error"
    try:
        yield
        result = "success"
    finally:
        histogram.labels(result).observe(monotonic() - began)


def _version() -> str:
    try:
        return f"v{metadata.version('karmadad')}"
    except metadata.PackageNotFoundError:  # run from a checkout that was not installed
        return "unknown"
