"""Whether a member counts as ready, from a run of probes. One probe alone does not change the verdict."""

from typing import NamedTuple


class Probe(NamedTuple):
    ready: bool
    reason: str
    message: str
    # No threshold applies to a failure that is not a matter of luck, such as a member that is another cluster.
    conclusive: bool = False


PASSED = Probe(True, "ClusterReady", "cluster is healthy and ready to accept workloads")


class Readiness(NamedTuple):
    verdict: Probe | None = None  # None until the first probe, which counts at once
    contradicted_since: float | None = None

    @property
    def ready(self) -> bool:
        return self.verdict is not None and self.verdict.ready

    def after(self, probe: Probe, now: float, *, failure_threshold: float, success_threshold: float) -> "Readiness":
        if self.verdict is None or probe.conclusive:
            return Readiness(probe)
        if probe.ready == self.verdict.ready:
            # The wording of an outage varies from probe to probe, and is not worth a write each time.
            return Readiness(self.verdict if probe.reason == self.verdict.reason else probe)
        since = now if self.contradicted_since is None else self.contradicted_since
        if now - since >= (success_threshold if probe.ready else failure_threshold):
            return Readiness(probe)
        return Readiness(self.verdict, since)
