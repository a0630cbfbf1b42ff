"""A push claims no success for a job that it has not seen succeed."""

import pytest

from karmadad.api.binding import BindingSpec, ObjectReference
from karmadad.api.meta import ObjectMeta
from karmadad.api.objects import Ref
from karmadad.api.work import ManifestStatus, Work, Workload, WorkSpec, WorkStatus, pack
from karmadad.core import works
from karmadad.core.completion import CLEANED_UP, Ending
from karmadad.pusher.inventory import Entry
from karmadad.pusher.orders import Order
from karmadad.pusher.progress import progress_of
from karmadad.runtime.clock import Clock
from tests.harness.builders import manifest
from tests.unit.interpret.samples import holding

JOB_SET = manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "work", "shop")


@pytest.mark.parametrize(
    ("remembered", "status", "reason", "state", "ending"),
    [
        (None, {}, "", "healthy", None),
        (None, holding("Completed"), "", "healthy", Ending.SUCCEEDED),
        (None, holding("Failed"), "", "applied", Ending.FAILED),
        (None, holding("Completed"), CLEANED_UP, "healthy", Ending.SUCCEEDED),
        (None, holding("Failed"), CLEANED_UP, "failed", Ending.FAILED),
        (Ending.SUCCEEDED, None, CLEANED_UP, "kept", Ending.SUCCEEDED),
        (Ending.SUCCEEDED, {}, "", "healthy", None),  # its operator runs it again
    ],
)
def test_a_job_with_no_health_rule(remembered, status, reason, state, ending):
    resource = ObjectReference(api_version=JOB_SET["apiVersion"], kind="JobSet", namespace="shop", name="work")
    work = Work(metadata=ObjectMeta(name="work"), spec=WorkSpec(workload=Workload(manifests=[pack(JOB_SET)])))
    order = Order(
        Ref.of(JOB_SET), "a", work, Entry(resource=resource, ending=remembered), BindingSpec(resource=resource)
    )
    seen = ManifestStatus(identifier=works.identifier(0, JOB_SET, ""), status=status, health="Healthy", reason=reason)
    assert progress_of(order, works.applied_status(work, WorkStatus(), [seen], [], False, Clock().now())).state == state
    assert order.entry_after(seen).ending == ending
