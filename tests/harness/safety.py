"""The questions that the tests of the safety rules keep asking."""

from tests.harness.api import key_of
from tests.harness.builders import image_of
from tests.harness.records import CLUSTER, binding_of, condition
from tests.harness.waiting import eventually

EVERYWHERE = ["member1", "member2", "member3"]


def holders(fleet, template):
    return sorted(fleet.copies(*key_of(template)))


def images(fleet, web):
    copies = fleet.copies(*key_of(web))
    return {member: image_of(copy) for member, copy in copies.items()}


def item(host, template, cluster):
    """What the binding's status says of one cluster."""
    items = (binding_of(host, template) or {}).get("status", {}).get("aggregatedStatus", [])
    return next((each for each in items if each["clusterName"] == cluster), {})


def events(host, namespace, reason):
    return " | ".join(event["message"] for event in host.events(namespace, reason=reason))


def ready_reason(host, name):
    return condition(host.get(*CLUSTER, name), "Ready").get("reason")


def listing(*members):
    """The config's member list, from Apis and Proxies."""
    return [{"name": m.name, "kubeconfig": getattr(m, "daemon_kubeconfig", m.kubeconfig)} for m in members]


def member_writes(audit, **match):
    return [write for write in audit.writes(**match) if write.cluster != "host"]


def remove_cluster(host, name):
    host.delete(*CLUSTER, name)
    eventually(lambda: host.find(*CLUSTER, name) is None, timeout=90)
