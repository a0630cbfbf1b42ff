"""The controllers, and who runs them. To add one, add a line here: the Manager builds whatever its fields name.

Those of `controllers/agents/` are added by `daemon.py` and `agent.py`, if the config asks for registration or renewal.
"""

from karmadad.config import Config
from karmadad.controllers.autoscaling.controller import FederatedHPAController
from karmadad.controllers.autoscaling.reporter import MetricsReporter
from karmadad.controllers.autoscaling.requests import MetricsRequester
from karmadad.controllers.caches.autoscalers import FederatedHPAs
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.interpreters import HostInterpreters, InterpreterChanges
from karmadad.controllers.caches.kinds import WatchedKinds
from karmadad.controllers.caches.policies import Propagations
from karmadad.controllers.census import Census
from karmadad.controllers.cluster.lifecycle import ClusterLifecycle
from karmadad.controllers.cluster.registration import Registration
from karmadad.controllers.cluster.remedies import RemedyController
from karmadad.controllers.cluster.status import ClusterStatusController, HeartbeatController
from karmadad.controllers.cron.controller import CronController
from karmadad.controllers.deletions.controller import DeletionHoldController
from karmadad.controllers.descheduler import Descheduler
from karmadad.controllers.extensions import ExtensionReviewer
from karmadad.controllers.failover.controller import FailoverController
from karmadad.controllers.host import HostApi
from karmadad.controllers.installer import HostDiscovery, Installer
from karmadad.controllers.jobs import JobExpiry
from karmadad.controllers.members.running import Members
from karmadad.controllers.pacing import EventWriter
from karmadad.controllers.policies import PolicyLabeler, PolicyReviewer
from karmadad.controllers.propagation.controller import PropagationController
from karmadad.controllers.propagation.dispatch import Requeue
from karmadad.controllers.quota.controller import QuotaController
from karmadad.controllers.rebalancer import Rebalancer
from karmadad.controllers.replica_syncer import ReplicaSyncer
from karmadad.controllers.role import Role
from karmadad.controllers.rollouts.controller import PolicyRolloutController
from karmadad.controllers.scheduling.scheduler import Scheduler
from karmadad.controllers.scheduling.turns import Turns
from karmadad.controllers.services.ingresses import IngressReviewer
from karmadad.controllers.services.lifecycle import DerivedServiceController, MultiClusterServiceFinalizer
from karmadad.controllers.services.reports import EndpointReporter, EndpointRequester
from karmadad.controllers.services.router import EndpointRouter
from karmadad.controllers.services.status import ServiceStatusController
from karmadad.controllers.services.writer import EndpointWriter, LeftoverFinder
from karmadad.controllers.status.controller import StatusController
from karmadad.controllers.work.handwritten import HandwrittenWorks
from karmadad.controllers.work.pull import PullController
from karmadad.interpret.chain import Interpreters
from karmadad.kube.client import Client
from karmadad.plugins import Plugins
from karmadad.runtime.clock import Clock
from karmadad.runtime.controller import Start
from karmadad.runtime.environment import Environment
from karmadad.runtime.events import Recorder
from karmadad.runtime.manager import Manager
from karmadad.runtime.metrics import Metrics

_SHARED = (Registration, HeartbeatController, ClusterStatusController, EventWriter, EndpointWriter, LeftoverFinder)

DAEMON = (
    # Caches load in this order. These two lists are long, so they get the connections that are open already.
    Bindings,
    Propagations,
    *_SHARED,
    HostDiscovery,
    Installer,
    WatchedKinds,
    ClusterLifecycle,
    PropagationController,
    PolicyRolloutController,
    StatusController,
    DeletionHoldController,
    FailoverController,
    Descheduler,
    Rebalancer,
    FederatedHPAController,
    MetricsRequester,
    HandwrittenWorks,
    QuotaController,
    CronController,
    ReplicaSyncer,
    MultiClusterServiceFinalizer,
    DerivedServiceController,
    EndpointRouter,
    EndpointRequester,
    ServiceStatusController,
    RemedyController,
    IngressReviewer,
    PolicyReviewer,
    PolicyLabeler,
    ExtensionReviewer,
    JobExpiry,
    Census,
)
AGENT = (*_SHARED, PullController, MetricsReporter, EndpointReporter)


def configured(config: Config) -> list[type]:
    """The daemon's controllers that are imported and run only if the config asks for them."""
    if not config.notifications:
        return []
    from karmadad.controllers.notifications.controller import NotificationController

    return [NotificationController]


def new_manager(
    role: Role, client: Client, config: Config, plugins: Plugins, metrics: Metrics, environment: Environment
) -> Manager:
    """A Manager that can build any controller, on this connection to the host. It has none yet."""
    manager = Manager(
        metrics,
        environment,
        (_host_interpreters, _interpreters, _scheduler),
        workers=config.concurrency.host,
        resync=config.timers.resync,
        max_backoff=config.timers.max_backoff,
        prioritized=config.gates.controller_priority_queue,
    )
    manager.provide(Role, role)
    manager.provide(Client, client)
    manager.provide(Config, config)
    manager.provide(Plugins, plugins)
    manager.provide(Clock, environment.clock)
    return manager


def _host_interpreters(
    client: Client, plugins: Plugins, recorder: Recorder, changes: InterpreterChanges, role: Role, config: Config
) -> HostInterpreters:
    # It is the daemon that tells authors about their broken scripts, or each agent would too.
    reporter = recorder if role.mode == "Push" else None
    components = config.gates.multiple_pod_templates_scheduling
    return HostInterpreters(client, plugins, reporter, changes, components=components)


def _interpreters(configured: HostInterpreters) -> Interpreters:
    return configured.chain


def _scheduler(
    clusters: Clusters,
    members: Members,
    bindings: Bindings,
    requeue: Requeue,
    host: HostApi,
    plugins: Plugins,
    config: Config,
    metrics: Metrics,
    clock: Clock,
    turns: Turns,
    autoscalers: FederatedHPAs,
    manager: Manager,
) -> Scheduler:
    scheduler = Scheduler(
        config,
        plugins.strategies,
        metrics,
        clusters.informer,
        members.capacity,
        requeue,
        host.discovery.versions,
        clock,
        turns,
        plugins.selection,
        lambda key: bool(autoscalers.of_target(key)),
    )
    members.capacity_changed.connect(scheduler.capacity_changed)
    bindings.subscribe(lambda old, new, _: scheduler.binding_changed(old, new))
    manager.add_job(scheduler.expire_assumptions, Start.EARLY)
    return scheduler
