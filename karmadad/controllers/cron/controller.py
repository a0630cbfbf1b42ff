"""Fires the rules of CronFederatedHPAs. It keeps no timers: what is due follows from the status and the time."""

from collections.abc import Iterable
from dataclasses import dataclass

from karmadad.api import conditions
from karmadad.api.cron_hpa import CRON_FEDERATED_HPA, EFFECTIVE, CronFederatedHPA, CronStatus
from karmadad.api.federated_hpa import FEDERATED_HPA, FederatedHPA
from karmadad.api.objects import Ref
from karmadad.controllers.caches.autoscalers import FederatedHPAs
from karmadad.controllers.caches.member_autoscalers import MemberAutoscalers
from karmadad.controllers.caches.optional import OptionalKind
from karmadad.controllers.cron.zones import zone_named
from karmadad.controllers.host import HostApi
from karmadad.controllers.scaler import TemplateScaler, Unscalable
from karmadad.core.cron import firings
from karmadad.core.cron.firings import Firing
from karmadad.errors import KarmadadError
from karmadad.member.applier import is_transient
from karmadad.runtime.clock import Clock
from karmadad.runtime.controller import Controller, Result, Start, Watch, on_change, on_signal
from karmadad.runtime.events import Recorder, Subject
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.queue import Priority
from karmadad.util.index import Index

_Key = tuple[str, str]  # namespace and name
_LONGEST_WAIT = 60.0  # seconds. A timer does not follow a clock that is set, or a machine that sleeps.


class CronFederatedHPAs(OptionalKind[CronFederatedHPA]):
    """The CronFederatedHPAs, by name and by their target."""

    needed_by = Start.SYNCED

    def __init__(self, host: HostApi) -> None:
        super().__init__(host, CRON_FEDERATED_HPA, CronFederatedHPA)
        self.by_target = Index[Ref, _Key]()
        self.informer.subscribe(self._changed)

    def _changed(self, old: CronFederatedHPA | None, new: CronFederatedHPA | None, _: Priority) -> None:
        if either := new or old:
            self.by_target.move(_key_of(either), [old.target] if old else [], [new.target] if new else [])


@dataclass
class CronController(Controller[_Key]):
    """Writes the target first and the status second, so a crash between the two sets the same value again."""

    name = "cron-federated-hpa"

    crons: CronFederatedHPAs
    federated: FederatedHPAs
    members: MemberAutoscalers
    scaler: TemplateScaler
    host: HostApi
    recorder: Recorder
    metrics: Metrics
    clock: Clock

    def watches(self) -> Iterable[Watch[_Key]]:
        yield on_change(self.crons.informer, lambda cron: [_key_of(cron)])
        yield on_change(self.federated.informer, self._concerned_by, when=_spec_changed)
        yield on_signal(self.members.changed, lambda target: self.crons.by_target[target])

    async def reconcile(self, key: _Key, priority: Priority) -> Result:
        cron = self.crons.informer.get(*key)
        if cron is None or cron.metadata.deletion_timestamp:
            return Result.done()
        now, failure = self.clock.now(), ""
        rules = firings.timings(cron, zone_named, now)
        if firing := firings.firing_of(cron, rules):
            failure = await self._fire(cron, firing)
        status = firings.status_after(cron, rules, firing, failure, self._conflicts(cron), now)
        if status != cron.status:
            await self.host.save_status(self.crons.informer, cron.metadata, status)
            self._announce(cron, status, None if failure else firing)
        waits = [(each.upcoming - self.clock.precise()).total_seconds() for each in rules if each.upcoming]
        if firing and failure:  # the longer it has been failing, the less often it is tried
            waits.append(1 - self.clock.until(max(firing.rules.values())))
        return Result.requeue_after(min(*waits, _LONGEST_WAIT)) if waits else Result.done()

    async def _fire(self, cron: CronFederatedHPA, firing: Firing) -> str:
        """Why it failed, or "" if the target has the values now."""
        try:
            if cron.sets_bounds:
                await self._set_bounds(cron.target, firing.values)
            elif firings.REPLICAS in firing.values:
                await self.scaler.scale(await self.scaler.find(cron.target), firing.values[firings.REPLICAS])
        except KarmadadError as error:
            self.metrics.cron_firings.labels("error").inc()
            if is_transient(error):
                raise
            return str(error)
        self.metrics.cron_firings.labels("success").inc()
        return ""

    async def _set_bounds(self, target: Ref, bounds: dict[str, int]) -> None:
        autoscaler = self.federated.informer.get(target.namespace, target.name)
        if autoscaler is None:
            raise Unscalable(f"{target} does not exist")
        spec = autoscaler.spec
        present = {firings.MIN_REPLICAS: spec.min_replicas, firings.MAX_REPLICAS: spec.max_replicas}
        least, most = (present | bounds).values()
        if least > most:
            raise Unscalable(f"{target} would have a minReplicas of {least}, above its maxReplicas of {most}")
        if present | bounds != present:
            reply = await self.host.client.patch(FEDERATED_HPA, target.namespace, target.name, {"spec": bounds})
            self.federated.informer.record(reply)

    def _conflicts(self, cron: CronFederatedHPA) -> list[str]:
        target = cron.target
        if cron.sets_bounds:
            found = self.federated.informer.get(target.namespace, target.name)
            return list(firings.conflicts(cron, [found] if found else [], []))
        return list(firings.conflicts(cron, self.federated.of_target(target), self.members.of_target(target)))

    def _concerned_by(self, autoscaler: FederatedHPA) -> Iterable[_Key]:
        itself = Ref(*FEDERATED_HPA.group_kind, autoscaler.metadata.namespace, autoscaler.metadata.name)
        return *self.crons.by_target[itself], *self.crons.by_target[autoscaler.target]

    def _announce(self, cron: CronFederatedHPA, status: CronStatus, fired: Firing | None) -> None:
        subject = Subject.of_model(CRON_FEDERATED_HPA, cron.metadata)
        if fired:
            message = f"{', '.join(fired.rules)} set {firings.described(fired.values)}"
            self.recorder.normal(subject, "ScaleSucceed", message)
        before, after = (conditions.find(each.conditions, EFFECTIVE) for each in (cron.status, status))
        if after and after.status == "False" and (before is None or before.message != after.message):
            reason = "StartRuleFailed" if after.reason == "InvalidRule" else after.reason
            self.recorder.warning(subject, reason, after.message)


def _key_of(cron: CronFederatedHPA) -> _Key:
    return cron.metadata.namespace, cron.metadata.name


def _spec_changed(old: FederatedHPA | None, new: FederatedHPA | None) -> bool:
    return old is None or new is None or old.spec != new.spec
