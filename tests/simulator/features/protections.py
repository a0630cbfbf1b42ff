"""What a user said first takes effect first: a protection, and with no pause an act that would destroy copies."""

from dataclasses import dataclass

from tests.harness.api import key_of
from tests.memory.records import cluster_key
from tests.simulator.acts import delete, delete_a_namespace, move, some_service, write_policy
from tests.simulator.model import DEPENDENCIES
from tests.simulator.registry import Inapplicable, act, invariant, mend, round_end
from tests.simulator.steps import is_managed, is_terminating

PRESERVE, SUSPENSION, PAUSED = "preserveResourcesOnDeletion", "suspension", "karmadad.io/paused"
SYSTEM = "v1", "Namespace", "karmada-system", ""
POLICIES = "policy.karmada.io", "propagationpolicies"


@dataclass
class Promise:
    """Copies that the host has accepted a protection for."""

    protection: str
    workload: object
    uids: set
    version: int  # the host's, just after it did


class Promises(list):
    """Those that stand."""


class Protected(set):
    """The workloads whose policies have ever preserved or suspended them."""


def _pause(sim, key, value):
    sim.host.patch(*key, {"metadata": {"annotations": {PAUSED: value}}})


def _stored_policy(sim, workload):
    return sim.host.server.storage.objects[POLICIES].get((workload.namespace, workload.name))


@act(5)
def protect_and_then_remove(sim):
    workload, history = some_service(sim), sim.history
    name, binding = workload.name, sim.binding(workload.name)
    # A removal that was ordered earlier may be past calling off.
    copies = {member: copy for member, copy in sim.copies(name).items() if (name, member) not in history.ordered}
    if not (copies and binding and workload.has_policy) or name in history.deleted or history.restored:
        raise Inapplicable
    protection, member = sim.pick((PRESERVE, PRESERVE, SUSPENSION, PAUSED)), sim.pick(copies)
    everywhere = protection == PRESERVE or sim.chance(0.4)
    sim.note(f"protect {name} on {'every member' if everywhere else member} by {protection}")
    if protection == PAUSED:
        _pause(sim, SYSTEM if everywhere else cluster_key(member), "true")
    elif protection == PRESERVE:
        workload.policy_fields[PRESERVE] = True
        write_policy(sim, workload)
    elif SUSPENSION not in workload.policy_fields:
        some = {"dispatchingOnClusters": {"clusterNames": [member]}}
        workload.policy_fields[SUSPENSION] = {"dispatching": True} if everywhere else some
        write_policy(sim, workload)
    else:
        return
    if protection != PAUSED:
        sim.state(Protected).add(name)
    uids = {copy["metadata"]["uid"] for each, copy in copies.items() if everywhere or each == member}
    sim.state(Promises).append(Promise(protection, workload, uids, sim.host.server.storage.version))

    if sim.chance(0.3):
        move(sim, workload)
    elif workload.namespace == "lab" and sim.chance(0.3):
        delete_a_namespace(sim)
    else:
        delete(sim, workload)
        if protection == PRESERVE and sim.chance(0.3) and _stored_policy(sim, workload):
            sim.note(f"lift the protection of {name} again")
            sim.host.patch(*key_of(workload.policy()), {"spec": {PRESERVE: False}})


@invariant
def a_protected_copy_is_not_deleted(sim, step):
    promises = sim.state(Promises)
    if step.kind == "ResourceBinding" and step.old is None:  # a later template's, which takes the copies over
        name = step.new["spec"]["resource"]["name"]
        promises[:] = [each for each in promises if each.workload.name != name or each.protection == PAUSED]
    elif step.kind == "PropagationPolicy" and step.new and SUSPENSION not in step.new["spec"]:
        promises[:] = [each for each in promises if (each.workload.name, each.protection) != (step.name, SUSPENSION)]
    if not (step.process and step.is_copy and step.deletes) or sim.history.restored:
        return
    for promise in promises:
        # docs/guides/policies.md: what a policy no longer says is lost once the host has forgotten its history.
        is_said = (_stored_policy(sim, promise.workload) or {}).get("spec", {}).get(promise.protection)
        if promise.protection == PAUSED or is_said or sim.host.server.storage.compacted < promise.version:
            assert step.old["metadata"]["uid"] not in promise.uids, f"{promise.protection} had been set before"


@invariant
def only_a_protected_copy_is_released(sim, step):
    """The user then clears it away, or it would conflict with the next copy of its name."""
    if not (step.process and step.is_copy and step.old and step.new and is_managed(step.old)) or is_managed(step.new):
        return
    protected = sim.state(Protected)
    assert step.name in protected or (protected and step.name in DEPENDENCIES), "no policy has asked for that"
    sim.history.tampered.add(step.name)

    def clear_away():
        copy = sim.find(step.cluster, step.name)
        if copy and not (is_managed(copy) or is_terminating(copy)):
            step.cluster.delete(*key_of(copy), propagation="Orphan")

    sim.fleet.loop.call_outside(0.5, clear_away)


@mend
def lift_protections(sim):
    promises = sim.state(Promises)
    promises[:] = [
        each for each in promises if each.protection == PRESERVE and not sim.find(sim.host, each.workload.name)
    ]
    for workload in sim.model.workloads.values():
        if [workload.policy_fields.pop(key) for key in (PRESERVE, SUSPENSION) if key in workload.policy_fields]:
            sim.note(f"lift the protections of {workload.name}")
            write_policy(sim, workload)
    for policy in list(sim.host.server.storage.objects[POLICIES].values()):  # those whose templates are gone
        if policy["spec"].get(SUSPENSION):
            sim.host.patch(*key_of(policy), {"spec": {SUSPENSION: None}})
    for obj in (*sim.stored(sim.host, "Cluster").values(), *sim.stored(sim.host, "Namespace").values()):
        if PAUSED in obj["metadata"].get("annotations", {}):
            sim.note(f"resume {obj['metadata']['name']}")
            _pause(sim, key_of(obj), None)


@round_end
def forget_promises(sim, _history):
    sim.state(Promises).clear()
