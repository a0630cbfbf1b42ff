"""The state in which every round must end, worked out from the model alone wherever the docs fix it."""

from copy import deepcopy

from tests.harness.records import condition
from tests.simulator.model import DEPENDENCIES, NAMESPACES, SEPARATE_NAMESPACES, WORKLOADS, dependency
from tests.simulator.registry import converged
from tests.simulator.steps import footprint, is_managed, is_running, is_terminating, shares_of


class TakenOver(set):
    """The UIDs of the Job templates that have taken over copies which an operator kept.

    Those keep their clusters, whatever the new policy says: `features/jobs.py` says why.
    """


def _has_taken_over(sim, name):
    return sim.find(sim.host, name)["metadata"]["uid"] in sim.state(TakenOver)


@converged
def each_role_has_one_leader(sim):
    leaders = [each.role for each in sim.replicas if each.is_leader]
    assert leaders == list(dict.fromkeys(each.role for each in sim.replicas)), f"the leaders are {leaders}"
    assert all(each.process.alive for each in sim.replicas), "a process is yet to start again"


@converged
def every_member_is_ready(sim):
    for member in sim.members:
        cluster = sim.stored(sim.host, "Cluster").get(("", member.name), {})
        assert condition(cluster, "Ready").get("status") == "True", f"{member.name}: {condition(cluster, 'Ready')}"
        assert condition(cluster, "Watching").get("status") == "True", f"{member.name}: a watch is failing"
        assert not cluster["spec"].get("taints"), f"{member.name} has {cluster['spec']['taints']}"


@converged
def deletions_have_finished(sim):
    for name in WORKLOADS | DEPENDENCIES:
        if name not in sim.model.workloads and name not in sim.model.dependencies:
            assert not sim.find(sim.host, name), f"the template {name} is still there"
            assert not sim.binding(name), f"the binding of {name} is still there"
    for cluster in (sim.host, *sim.members):
        for (_, name), namespace in sim.stored(cluster, "Namespace").items():
            assert not is_terminating(namespace), f"the namespace {name} is still terminating on {cluster.name}"


@converged
def namespaces_are_on_every_member(sim):
    for key in (("", name) for name in NAMESPACES):
        for member in sim.members if key in sim.stored(sim.host, "Namespace") else ():
            assert key in sim.stored(member, "Namespace"), f"{member.name} lacks the namespace {key[1]}"


@converged
def shares_follow_the_policies(sim):
    for name, workload in sim.model.workloads.items():
        binding = sim.binding(name)
        assert binding and not is_terminating(binding), f"{name} has no binding"
        shares, weights, replicas = shares_of(binding), workload.weights, workload.replicas
        problem = f"{name} has {shares}, and not {replicas} on {weights}"
        assert footprint(binding) == shares.keys(), f"{name} is still leaving {footprint(binding) - shares.keys()}"
        if _has_taken_over(sim, name):
            assert shares, problem
        elif workload.kind == "Job":  # its shares stay as they were first placed, which may be long ago
            assert shares and shares.keys() <= workload.earlier, problem
            is_divided, is_duplicated = sum(shares.values()) == replicas, set(shares.values()) == {replicas}
            assert is_divided or is_duplicated, problem
            assert workload.has_predecessor or (is_divided if workload.divided else is_duplicated), problem
        elif not workload.divided:
            assert shares == dict.fromkeys(weights, replicas), problem
        else:
            assert shares.keys() <= weights.keys() and sum(shares.values()) == replicas, problem
            if not (workload.shifted or sim.history.outages):  # shares do not move back after an outage
                exact = {member: replicas * weight / sum(weights.values()) for member, weight in weights.items()}
                assert all(abs(shares.get(member, 0) - share) < 1.5 for member, share in exact.items()), problem


def wanted_copies(sim):
    """By name and member, the manifest that must be there."""
    wanted = {}
    for name, workload in sim.model.workloads.items():
        for member, share in shares_of(sim.binding(name)).items():
            copy = wanted[name, member] = workload.template()
            copy["spec"] |= dict.fromkeys(
                ("parallelism", "completions") if workload.kind == "Job" else ["replicas"], share
            )
            if _has_taken_over(sim, name) and (found := sim.copies(name).get(member)):
                copy["spec"]["completions"] = found["spec"]["completions"]
            if member in workload.overridden:
                copy["metadata"]["annotations"] = {"tuned": workload.overridden[member]}
            for used in filter(sim.model.dependencies.get, workload.uses):
                wanted[used, member] = dependency(used, sim.model.dependencies[used])
    return wanted


def _content(obj):
    annotations = {key: value for key, value in obj["metadata"].get("annotations", {}).items() if "karmada" not in key}
    spec = deepcopy(obj.get("spec", {}))
    spec.get("template", {}).get("metadata", {}).pop("annotations", None)  # features/restarts.py checks the only one
    return annotations, spec, obj.get("data")


@converged
def members_hold_what_is_wanted_and_no_more(sim):
    wanted = wanted_copies(sim)
    for name, (kind, _) in (WORKLOADS | DEPENDENCIES).items():
        for member in sim.members:
            pair, copy = (name, member.name), sim.find(member, name)
            if (copy and not is_managed(copy) and name == "taken") or pair in sim.model.exempt:
                continue
            if pair in wanted:
                assert copy and is_managed(copy), f"{member.name} lacks {name}"
                found, expected = _content(copy), _content(wanted[pair])
                assert found == expected, f"{name} on {member.name} is {found}, and not {expected}"
            elif copy and kind != "PersistentVolumeClaim":  # which rule 5 leaves behind
                assert pair in sim.history.may_remain, f"{member.name} still has {name}"


@converged
def works_match_the_copies(sim):
    manifests = (
        (manifest["metadata"]["name"], namespace.removeprefix("karmada-es-"))
        for (namespace, _), work in sim.stored(sim.host, "Work").items()
        for manifest in work["spec"]["workload"]["manifests"]
        if manifest["kind"] not in ("Namespace", "ResourceQuota")
        and manifest["metadata"]["namespace"] not in SEPARATE_NAMESPACES
    )
    wanted = wanted_copies(sim).keys()
    differing = (wanted ^ set(manifests)) - sim.model.exempt - (sim.history.late_works.keys() - wanted)
    assert not differing, f"Works are missing or left over for {sorted(differing)}"


@converged
def statuses_have_come_back(sim):
    for name, workload in sim.model.workloads.items():
        template, binding = sim.find(sim.host, name), sim.binding(name)
        if any(each == name for each, _ in sim.model.exempt) or not shares_of(binding):
            continue
        assert condition(binding, "Ready").get("status") == "True", f"{name}: {condition(binding, 'Ready')}"
        is_done = condition(template, "Complete") if workload.kind == "Job" else is_running(template)
        assert is_done, f"the template {name} has {template.get('status')}"


@converged
def rule_11_a_bad_object_says_what_is_wrong(sim):
    """Its override always fails. The other checks show that it hurts nothing else, and that it causes no writes."""
    binding = sim.stored(sim.host, "ResourceBinding").get(("other", "bad-deployment"), {})
    assert condition(binding, "FullyApplied").get("status") == "False", "it has no condition"
    messages = [each.get("appliedMessage", "") for each in binding["status"]["aggregatedStatus"]]
    assert all("/spec/no/such" in each for each in messages), f"its status does not name the cause: {messages}"
    events = (event for (namespace, _), event in sim.stored(sim.host, "Event").items() if namespace == "other")
    assert any(event["reason"] == "ApplyOverridePolicyFailed" for event in events), "it has no event"
