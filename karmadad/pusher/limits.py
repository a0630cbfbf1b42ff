"""What FederatedResourceQuotas and CronFederatedHPAs mean for a live plan."""

from collections.abc import Mapping
from datetime import datetime

from karmadad.api.binding import Binding
from karmadad.api.cron_hpa import CronFederatedHPA
from karmadad.api.federated_hpa import FederatedHPA
from karmadad.api.objects import Ref
from karmadad.api.quota import FederatedResourceQuota
from karmadad.controllers.cron.zones import zone_named
from karmadad.core.cron import firings
from karmadad.core.quota.assignments import assignments_of, problems_of
from karmadad.core.quota.grants import grant_of
from karmadad.core.quota.ledger import QuotaLedger
from karmadad.pusher.bundle import Bundle
from karmadad.pusher.results import PushError


def ledger_for(
    bundle: Bundle, quotas: Mapping[Ref, FederatedResourceQuota], bound: Mapping[Ref, Binding], *, enforced: bool
) -> QuotaLedger:
    """The limits with what is charged against them now. It also says what the quotas in the files would do."""
    for key in sorted(quotas.keys() & bundle.origins.keys()):
        about, spec = bundle.about(key), quotas[key].spec
        if problems := [f"{about}: {each}" for each in problems_of(spec)]:
            raise PushError(problems)
        if assigned := sorted(assignments_of(spec)):
            bundle.warnings.append(f"{about}: {', '.join(assigned)} would get a ResourceQuota, which is not shown")
        if not enforced:
            bundle.warnings.append(f"{about}: overall is not enforced, as the gate FederatedQuotaEnforcement is off")
    ledger = QuotaLedger(quotas.values() if enforced else ())
    for key, binding in bound.items():
        if ledger.is_limited(key.namespace):
            ledger.store(key, grant_of(binding.metadata.annotations, binding.spec).charge)
    return ledger


def review_schedules(
    bundle: Bundle, crons: Mapping[Ref, CronFederatedHPA], hpas: Mapping[Ref, FederatedHPA], now: datetime
) -> None:
    """Nothing fires when it is applied, so the plan says when the rules in the files would."""
    for key in sorted(crons.keys() & bundle.origins.keys()):
        about, cron = bundle.about(key), crons[key]
        rules = firings.timings(cron, zone_named, now)
        if problems := [f"{about}: {each.problem}" for each in rules if each.problem]:
            raise PushError(problems)
        bundle.warnings += [
            f"{about}: rule {each.rule.name} would set {firings.described(firings.values_of(cron, each.rule))}"
            f" at {each.upcoming:%Y-%m-%d %H:%M} UTC"
            for each in rules
            if each.upcoming
        ]
        concerned = [hpa for ref, hpa in hpas.items() if cron.target in (ref, hpa.target)]
        bundle.warnings += [f"{about}: {each}" for each in firings.conflicts(cron, concerned, [])]
