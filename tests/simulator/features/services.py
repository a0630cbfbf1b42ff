"""A Service across clusters: no copied endpoint outlives its source for good, and none is withdrawn without a cause.

The acts write the providers' own slices, as the servers in memory run no EndpointSlice controller.
"""

from collections import defaultdict

from tests.harness.api import key_of
from tests.harness.builders import service
from tests.harness.services import endpoint_slice, is_copy, ready_in, remedy, shared, slice_definition
from tests.simulator.model import SHARED_NAMESPACE
from tests.simulator.registry import Inapplicable, act, converged, invariant, round_end, setup
from tests.simulator.steps import is_terminating, kept_on

API = service("api", SHARED_NAMESPACE)
SOURCE = "endpointslice.karmada.io/provision-cluster"


class Endpoints:
    """What the invariants remember."""

    def __init__(self):
        self.ever = defaultdict(set)  # by member, every address that it has had
        self.is_touched = False  # whether a user has changed anything about the Service in this round
        self.kept = set()  # the members on which an operator has kept the Service in this round


def _objects(cluster, group, plural):
    return list(cluster.server.storage.objects[group, plural].values())


def _slices(member, *, copies):
    return [each for each in _objects(member, "discovery.k8s.io", "endpointslices") if is_copy(each) == copies]


def _stored(sim):
    return next(iter(_objects(sim.host, "networking.karmada.io", "multiclusterservices")), None)


def _controlled(sim):
    remedies = _objects(sim.host, "remedy.karmada.io", "remedies")
    return {name for each in remedies for name in each["spec"]["clusterAffinity"]["clusterNames"]}


def _orphans(sim, history):
    """The members that keep the Service, with its copies, though the host knows nothing of it there.

    That is by rule 2 after a restore, or because an operator has kept it when the deletion guard held its removal.
    """
    members = [each for each in sim.members if history.restored or each.name in sim.state(Endpoints).kept]
    bindings = _objects(sim.host, "work.karmada.io", "resourcebindings")
    spec = next((each["spec"] for each in bindings if each["metadata"]["name"] == "api-service"), {})
    known = {each["name"] for entry in spec.get("requiredBy", ()) for each in entry["clusters"]}
    having = (each for each in members if (SHARED_NAMESPACE, "api") in sim.stored(each, "Service"))
    return [each for each in having if each.name not in known]


def _touch(sim, text):
    sim.note(text)
    sim.state(Endpoints).is_touched = True


@setup
def store_slices(sim):
    sim.settings["services"] = {"withdrawAfter": "10s", "countInterval": "2s"}
    sim.host.create_namespace(SHARED_NAMESPACE)
    sim.host.create(API)
    for member in sim.members:
        member.install_crds(slice_definition())
    if sim.chance(0.7):
        sim.host.create(shared(API))


@act(2)
def share_the_service(sim):
    if (stored := _stored(sim)) and is_terminating(stored):
        raise Inapplicable
    names = [each.name for each in sim.members]
    providers, consumers = (sim.random.sample(names, sim.pick((0, 0, 1, 2))) for _ in range(2))
    prefers = sim.chance(0.3)
    _touch(sim, f"share api from {providers or 'all'} with {consumers or 'all'}{', preferring local' * prefers}")
    sim.host.apply(shared(API, providers, consumers, preferLocal=prefers))


@act(0.5)
def stop_sharing_the_service(sim):
    stored = sim.pick(filter(None, [_stored(sim)]))
    _touch(sim, "stop sharing api")
    sim.host.delete(*key_of(stored))


@act(4)
def change_the_endpoints(sim):
    has_namespace = (each for each in sim.members if ("", SHARED_NAMESPACE) in sim.stored(each, "Namespace"))
    member, name = sim.pick(each for each in has_namespace if each.running and _stored(sim)), sim.pick(("x", "y"))
    number, version = sim.members.index(member), sim.next_version()
    ready, unready = ([f"10.{number}.{version}.{10 * k + n}" for n in range(sim.pick((0, 1, 2)))] for k in (0, 1))
    _touch(sim, f"the slice {name} on {member.name} has {ready}, and {unready} unready")
    sim.state(Endpoints).ever[member.name].update(ready, unready)
    written = endpoint_slice(API, ready, unready, name=f"api-{name}")
    if ready or unready:
        member.apply(written)
    else:
        member.delete(*key_of(written))


@act(0.5)
def delete_a_copied_slice(sim):
    member, copy = sim.pick((each, copy) for each in sim.members if each.running for copy in _slices(each, copies=True))
    _touch(sim, f"delete {copy['metadata']['name']} on {member.name}")
    member.delete(*key_of(copy))


@act(0.7)
def control_traffic(sim):
    member = sim.pick(each.name for each in sim.members if _stored(sim))
    _touch(sim, f"a Remedy names only {member}")
    sim.host.apply(remedy(member))


@invariant
def note_where_the_service_is_kept(sim, step):
    if step.on_host and (step.kind, step.namespace, step.name) == ("ResourceBinding", SHARED_NAMESPACE, "api-service"):
        sim.state(Endpoints).kept.update(kept_on(step.obj))


@invariant
def a_copied_endpoint_is_its_providers(sim, step):
    if step.process and step.kind == "EndpointSlice" and step.new:
        provider = step.new["metadata"]["annotations"][SOURCE]
        addresses = {each["addresses"][0] for each in step.new["endpoints"]}
        assert provider != step.cluster.name and addresses <= sim.state(Endpoints).ever[provider], addresses


@invariant
def no_endpoint_is_withdrawn_without_a_cause(sim, step):
    """A restart, a cache that has yet to load and a short silence are none."""
    history = sim.history
    if not (step.process and step.kind == "EndpointSlice" and step.deletes) or sim.state(Endpoints).is_touched:
        return
    is_shuffled = history.restored or history.drained or history.cordoned or _controlled(sim) or step.is_late
    assert is_shuffled or step.old["metadata"]["annotations"][SOURCE] in history.outages, "its provider still has it"


@converged
def no_copied_endpoint_outlives_its_source(sim):
    stored, own = _stored(sim), {each.name: _slices(each, copies=False) for each in sim.members}
    assert not (stored and is_terminating(stored)), "the MultiClusterService is still terminating"
    providers, consumers = (
        {each["name"] for each in stored["spec"].get(field, ())} or set(own) if stored else set()
        for field in ("providerClusters", "consumerClusters")
    )
    controlled = _controlled(sim)
    if any(ready_in(own[name]) for name in providers - controlled):
        providers -= controlled
    for member in (each for each in sim.members if each not in _orphans(sim, sim.history)):
        name = member.name
        is_local = stored and stored["spec"].get("preferLocal") and ready_in(own[name]) and name not in controlled
        sources = sorted(providers - {name}) if name in consumers and not is_local else ()
        wanted = {f"{source}-{each['metadata']['name']}": _content(each) for source in sources for each in own[source]}
        found = {each["metadata"]["name"]: _content(each) for each in _slices(member, copies=True)}
        assert found == wanted, f"{name} has {found}, and not {wanted}"


def _content(endpoint_slice):
    return [(each["addresses"][0], each["conditions"]["ready"]) for each in endpoint_slice["endpoints"]]


@converged
def the_status_counts_the_endpoints(sim):
    if (stored := _stored(sim)) is None:
        return
    members = {each["name"]: each for each in stored.get("status", {}).get("members", ())}
    assert members, "the MultiClusterService has no status"
    for member in (each for each in sim.members if members.get(each.name, {}).get("consumer")):
        reported, count = members[member.name], len(ready_in(_slices(member, copies=True)))
        assert (reported["consumer"], reported.get("received")) == ("Current", count), f"{reported}, and not {count}"


@round_end
def start_some_pods(sim, _history):
    """So that the first round already has copies to lose."""
    if sim.round == 0 and _stored(sim):
        for _ in range(4):
            change_the_endpoints(sim)


@round_end
def delete_orphaned_services(sim, history):
    """As the user would after `karmadad orphans`."""
    for member in _orphans(sim, history):
        for each in (*_slices(member, copies=True), API):
            member.delete(*key_of(each))


@round_end
def forget_the_changes(sim, _history):
    sim.state(Endpoints).is_touched = sim.round == 0
    sim.state(Endpoints).kept.clear()
