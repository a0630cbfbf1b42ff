"""A daemon that is upgraded before its account or its host's CRDs goes on without the kinds that were added."""

import re

import pytest

from karmadad.api.kinds import declared_kinds
from karmadad.controllers.caches.autoscalers import FederatedHPAs
from tests.harness.builders import deployment, manifest, policy
from tests.memory.records import crd_key

OPTIONAL = [kind for kind in declared_kinds() if kind.needed_for]
FORBIDDEN = "get ({})".format("|".join(kind.resource.plural for kind in OPTIONAL))


@pytest.mark.parametrize("lacking", ["rights", "definitions"])
def test_a_daemon_propagates_without_the_optional_kinds(memory, lacking):
    host, (member,) = memory.host, memory.add_members(1)
    memory.install()
    for kind in OPTIONAL if lacking == "definitions" else ():
        host.delete(*crd_key(kind.crd_name))
    refused = FORBIDDEN if lacking == "rights" else "create customresourcedefinitions"
    with host.failing(refused, 403):
        memory.start_daemon()
        web = host.create(deployment("web", "default"))
        host.create(policy(web))
        memory.until(lambda: member.find("apps/v1", "Deployment", "web", "default"))
    assert lacking == "rights" or any(re.match(refused, str(request)) for request in host.requests)


def test_an_optional_kind_is_cached_once_it_may_be_listed(memory):
    with memory.host.failing(FORBIDDEN, 403):
        cache = memory.start_controllers(FederatedHPAs).get(FederatedHPAs)
        spec = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 2}
        memory.host.create(manifest("autoscaling.karmada.io/v1alpha1", "FederatedHPA", "web", "default", spec=spec))
        memory.advance()
        assert not cache.informer.values()
    memory.until(cache.informer.values)
