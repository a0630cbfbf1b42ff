"""An application under `rollout.scope: Policy`, which half of the fleets have, in a namespace of its own.

A release is a map from each object's name to its version. It is applied as `helm upgrade` applies one.
"""

import json
from random import Random

import orjson

from tests.harness import builders
from tests.harness.api import key_of
from tests.simulator.faults import leader_of
from tests.simulator.model import APPLICATION_NAMESPACE as NAMESPACE
from tests.simulator.model import SECRET_VALUE
from tests.simulator.registry import Inapplicable, act, converged, invariant, mend, round_end, setup
from tests.simulator.steps import footprint, is_running, is_terminating, kept_on, shares_of

RECORD, RETAINED = "karmadad.io/rollout", "karmadad.io/retained"
POLICY = builders.POLICY_API, "PropagationPolicy", "app", NAMESPACE
POLICIES = "policy.karmada.io", "propagationpolicies"
KINDS = {
    "Deployment": "apps/v1",
    "Job": "batch/v1",
    "ConfigMap": "v1",
    "Secret": "v1",
    "PersistentVolumeClaim": "v1",
}
STAYING = ("Job", "PersistentVolumeClaim")  # which no rollback removes
HISTORY = 4


class Application:
    """What the user has released, and what has been seen of it."""

    def __init__(self):
        self.canary = ""  # the member; empty in a fleet with no application
        self.releases = []
        self.broken = set()  # the versions whose image does not start
        self.passed = set()  # pairs of a name and a version that the canary has run as part of a healthy release
        self.jobs = set()  # pairs of a Job's name and a member
        self.ordered = set()  # pairs of a name and a member whose removal a binding has recorded in this round
        self.may_remain = set()  # the same, for orphans
        self.is_unstaged = False  # in this round it was installed or uninstalled, or the host was restored


def _kind_of(name):
    kinds = {"web": "Deployment", "worker": "Deployment", "login": "Secret", "migrate": "Job"}
    return (kinds | {"data": "PersistentVolumeClaim"}).get(name.split("-")[1], "ConfigMap")


def _manifest(app, release, name):
    kind, version = _kind_of(name), release[name]
    if kind == "Deployment":
        obj = builders.deployment(name, NAMESPACE, image=f"{'broken' if version in app.broken else 'app'}:{version}")
        if name == "app-web":
            obj["spec"]["template"]["spec"]["volumes"] = [
                {"name": "files", "configMap": {"name": f"app-files-{version}"}}
            ]
    elif kind == "Job":
        obj = builders.job(name, NAMESPACE, image=f"app:{version}")
    elif kind == "PersistentVolumeClaim":
        obj = builders.volume_claim(name, NAMESPACE)
    else:
        obj = builders.manifest("v1", kind, name, NAMESPACE, data={"value": SECRET_VALUE})
    labels = {} if name.startswith("app-files") else {"part-of": "app"}  # only the Deployment asks for those
    return obj | {"metadata": obj["metadata"] | {"labels": labels, "annotations": {"version": str(version)}}}


def _objects(sim, cluster):
    stored = (
        obj for kind in KINDS for (namespace, _), obj in sim.stored(cluster, kind).items() if namespace == NAMESPACE
    )
    return {obj["metadata"]["name"]: obj for obj in stored}


def _version(obj):
    return int(obj["metadata"]["annotations"]["version"])


def _release_on(sim, cluster):
    return {name: _version(obj) for name, obj in _objects(sim, cluster).items()}


def _staged(release):
    return {name: version for name, version in release.items() if _kind_of(name) not in STAYING}


def _policy(sim):
    return sim.host.server.storage.objects[POLICIES].get((NAMESPACE, "app"))


def _record(sim):
    return json.loads((_policy(sim) or {}).get("metadata", {}).get("annotations", {}).get(RECORD, '{"progress": {}}'))


def _steer(sim, record):
    sim.host.patch(*POLICY, {"metadata": {"annotations": {RECORD: json.dumps(record)}}})


def _application(sim):
    app, namespace = sim.state(Application), sim.stored(sim.host, "Namespace").get(("", NAMESPACE))
    if not app.canary or (namespace and is_terminating(namespace)):
        raise Inapplicable
    return app


def _is_broken(app, release):
    return not app.broken.isdisjoint(release[name] for name in release if _kind_of(name) == "Deployment")


def _apply(sim, app, release):
    """Only a bad release has a deadline that a fault could make it miss."""
    app.releases.append(release)
    app.is_unstaged |= _policy(sim) is None
    if ("", NAMESPACE) not in sim.stored(sim.host, "Namespace"):
        sim.host.create_namespace(NAMESPACE)
    stale = [obj for name, obj in _objects(sim, sim.host).items() if name not in release]
    for name in sim.random.sample(sorted(release), len(release)):
        sim.host.apply(_manifest(app, release, name))
    rollout = {
        "scope": "Policy",
        "stages": [{"name": "canary", "clusters": {"clusterNames": [app.canary]}, "soakSeconds": sim.pick((0, 2))}],
        "settleSeconds": 1,
        "revisionHistoryLimit": HISTORY,
        "progressDeadlineSeconds": 6 if _is_broken(app, release) else 86400,
        "onFailure": "Rollback",
    }
    labels = {"matchLabels": {"part-of": "app"}}
    selectors = [{"apiVersion": version, "kind": kind, "labelSelector": labels} for kind, version in KINDS.items()]
    placement = {"clusterTolerations": [{"key": "karmadad.io/drain", "operator": "Exists"}]}  # so it is on every member
    spec = {"resourceSelectors": selectors, "placement": placement, "propagateDeps": True, "rollout": rollout}
    sim.host.apply(builders.manifest(*POLICY, spec=spec))
    for obj in stale:
        sim.host.delete(*key_of(obj))


def _upgrade(sim, app, *, broken):
    """A new image with new settings. Other objects come, go or change by chance."""
    old, version = _release_on(sim, sim.host), sim.next_version()
    release = dict.fromkeys(("app-web", "app-settings", f"app-files-{version}"), version)
    for name in ("app-worker", "app-login", "app-flags", "app-data"):
        if sim.chance(0.6):
            is_kept = name in old and old[name] not in app.broken and (name == "app-data" or sim.chance(0.5))
            release[name] = old[name] if is_kept else 0 if name == "app-data" else version
    if sim.chance(0.3):
        release[f"app-migrate-{version}"] = version
    if broken:
        app.broken.add(version)
    sim.note(f"release the application{', broken' * broken}: {release}")
    _apply(sim, app, release)


@setup
def choose_a_canary(sim):
    draw = Random(f"{sim.seed}/application")
    if draw.random() < 1 / 2:
        sim.state(Application).canary = draw.choice(sim.members).name


@act(5)
def release_the_application(sim):
    _upgrade(sim, _application(sim), broken=sim.chance(0.3))


@act(2)
def kill_the_daemon_in_the_middle_of_a_bad_release(sim):
    app = _application(sim)
    if _record(sim)["progress"].get("phase") != "Complete":
        raise Inapplicable
    _upgrade(sim, app, broken=True)
    sim.wait(sim.random.uniform(1, 2) + sim.pick((0, 0, 6)))  # as the canary takes it, or as it is rolled back
    leader = leader_of([each for each in sim.replicas if each.role == "daemon"])
    sim.note(f"kill {leader.process.name}")
    leader.process.kill()


@act(1.5)
def roll_the_host_back(sim):
    """As `helm rollback` does, which runs no Job again."""
    app = _application(sim)
    release = sim.pick(each for each in app.releases[-3:] if not _is_broken(app, each))
    sim.note(f"put the application back to {release}")
    _apply(sim, app, {name: version for name, version in release.items() if _kind_of(name) != "Job"})


@act(1.5)
def undo_to_a_revision(sim):
    """As `karmadad rollout undo --to-revision` does."""
    _application(sim)
    record = _record(sim)
    progress = record["progress"]
    passed = (str(each["number"]) for each in record.get("history", ()) if each.get("outcome") == "Complete")
    revision = sim.pick(each for each in passed if each != progress["target"])
    sim.note(f"undo the application to revision {revision}")
    undone = {"target": progress["target"], "good": revision, "phase": "RolledBack", "message": "Undone."}
    _steer(sim, record | {"progress": undone, "restored": revision})


@act(0.7)
def uninstall_the_application(sim):
    app = _application(sim)
    if _policy(sim) is None:
        raise Inapplicable
    app.is_unstaged = True
    if sim.chance(0.4):
        sim.note("delete the application's namespace")
        sim.host.delete("v1", "Namespace", NAMESPACE, "")
        return
    sim.note("uninstall the application")
    keys = [POLICY, *map(key_of, _objects(sim, sim.host).values())]
    for key in sim.random.sample(keys, len(keys)):
        sim.host.delete(*key)


@mend
def release_what_works_if_there_is_nothing_to_roll_back_to(sim):
    """Also after an install or a restore, when what the members had before may be part of no revision."""
    app = sim.state(Application)
    namespace = sim.stored(sim.host, "Namespace").get(("", NAMESPACE))
    if _policy(sim) and not is_terminating(namespace):
        progress, is_broken = _record(sim)["progress"], _is_broken(app, _release_on(sim, sim.host))
        has_failed = progress.get("phase") in ("Failed", "RolledBack") and "Undone" not in progress["message"]
        if app.is_unstaged or sim.history.restored or not progress.get("good") or (has_failed and not is_broken):
            _upgrade(sim, app, broken=False)


def _is_copy(step):
    return not step.on_host and step.namespace == NAMESPACE and step.kind in KINDS


def _removals(binding):
    """The pairs of a name and a member whose removal it records."""
    name, departing = binding["spec"]["resource"]["name"], binding["spec"].get("departures", ())
    ends = is_terminating(binding) and RETAINED not in binding["metadata"].get("annotations", {})
    return {(name, each) for each in (footprint(binding) if ends else [d["cluster"] for d in departing])}


@invariant
def follow_the_application(sim, step):
    app = sim.state(Application)
    app.is_unstaged |= sim.history.restored
    if step.kind == "ResourceBinding" and step.namespace == NAMESPACE:
        binding = step.obj
        name = binding["spec"]["resource"]["name"]
        app.ordered.update(_removals(binding))
        app.may_remain.update((name, member) for member in kept_on(binding))
    elif step.on_host and step.deletes and step.name in ("app-data", NAMESPACE):
        sim.history.deleted.add(step.name)  # for rule 5
    elif _is_copy(step) and step.is_late:
        app.is_unstaged = True  # nothing can call back a write that has been sent
        app.may_remain.add(step.pair)
    if _is_copy(step) and step.cluster.name == app.canary:
        objects, present = _objects(sim, step.cluster), _release_on(sim, step.cluster).items()
        running = {name for name, obj in objects.items() if obj["kind"] != "Deployment" or is_running(obj)}
        for release in app.releases:
            if _staged(release).items() <= present and _staged(release).keys() <= running:
                app.passed.update(release.items())


@invariant
def a_release_passes_the_canary_as_a_whole_first(sim, step):
    """So no other member ever sees any part of a bad one."""
    app = sim.state(Application)
    if not (step.process and _is_copy(step) and step.new) or step.cluster.name == app.canary:
        return
    # A canary that is away when the application is installed has no share, and its stage is passed over.
    if app.is_unstaged and (app.canary in sim.history.outages | sim.history.cordoned or sim.history.restored):
        app.passed.add((step.name, _version(step.new)))
    assert (step.name, _version(step.new)) in app.passed, "the canary has not run a healthy release with it"


@invariant
def a_member_takes_a_release_in_order(sim, step):
    if not (step.process and _is_copy(step)) or sim.state(Application).is_unstaged:
        return
    objects = _objects(sim, step.cluster)
    if step.name == "app-web" and step.new and not (step.old and _version(step.old) == _version(step.new)):
        has_files = f"app-files-{_version(step.new)}" in objects
        assert has_files or _goes_back_past_a_refusal(sim, step), "its files are not there yet"
    elif step.deletes and "app-web" in objects:
        assert step.name != f"app-files-{_version(objects['app-web'])}", "the Deployment there uses it"


def _goes_back_past_a_refusal(sim, step):
    """docs/guides/application-rollouts.md: an object that a member refuses does not hold up a rollback there."""
    is_older = step.old and _version(step.new) < _version(step.old)
    refused = {hit.plural for each in sim.history.refusals if each.on is step.cluster for hit in each.hits}
    return "configmaps" in refused and (is_older or _record(sim)["progress"].get("phase") != "Progressing")


@invariant
def rule_01_a_revision_removes_only_what_is_on_record(sim, step):
    app = sim.state(Application)
    if step.process and _is_copy(step) and step.deletes:
        assert step.pair in app.ordered, "no binding on the host has recorded its removal"
        assert app.is_unstaged or step.name not in ("app-web", "app-settings"), "every release has it"


@invariant
def rules_05_10_and_13_hold_for_a_revision(sim, step):
    app = sim.state(Application)
    if step.process and _is_copy(step) and step.kind == "Job" and step.old is None:
        assert step.pair not in app.jobs or sim.history.restored, "it has run there before"
        app.jobs.add(step.pair)
    elif step.kind == "ResourceBinding" and step.name == "app-data-persistentvolumeclaim" and step.new:
        assert not any(each.get("withdrawn") for each in step.new["spec"].get("departures", ())), "it holds data"
    elif step.on_host and step.kind == "PropagationPolicy" and step.new:
        assert SECRET_VALUE.encode() not in orjson.dumps(step.new), "it holds a Secret's value"


def _has_share(sim, name, member):
    """A Job's shares are fixed when it is first placed, so a member that was away then has none."""
    binding = sim.stored(sim.host, "ResourceBinding").get((NAMESPACE, f"{name}-job"))
    return binding is None or member.name in shares_of(binding)


@converged
def every_member_runs_the_same_whole_release(sim):
    app, record, wanted = sim.state(Application), _record(sim), _release_on(sim, sim.host)
    if not app.canary:
        return
    progress = record["progress"]
    is_undone = _policy(sim) and (_is_broken(app, wanted) or "Undone" in progress.get("message", ""))
    if _policy(sim):
        phase = "RolledBack" if is_undone else "Complete"
        assert progress.get("phase") == phase and not record.get("pending"), f"it is not {phase}: {record}"
    candidates = [each for each in app.releases if not _is_broken(app, each)] if is_undone else [wanted]
    for member in sim.members:
        found = _release_on(sim, member)

        def is_there(release, member=member, found=found):
            more = (name for name in found.keys() - release.keys() if (name, member.name) not in app.may_remain)
            due = _staged(release) if is_undone else {n: v for n, v in release.items() if _has_share(sim, n, member)}
            is_whole = due.items() <= found.items()
            return is_whole and (sim.history.restored or all(is_undone and _kind_of(name) in STAYING for name in more))

        candidates = list(filter(is_there, candidates))
        assert candidates, f"{member.name} has {found}, and the host {wanted}"
    bound = {
        each["spec"]["resource"]["name"]
        for (ns, _), each in sim.stored(sim.host, "ResourceBinding").items()
        if ns == NAMESPACE
    }
    assert is_undone or bound == wanted.keys(), f"the bindings are those of {sorted(bound)}"
    stored = [
        each
        for each in sim.stored(sim.host, "Secret").values()
        if "karmadad.io/revision-of-policy" in each["metadata"].get("labels", {})
    ]
    assert len(stored) <= len(record.get("history", ())) <= HISTORY + 3, f"{len(stored)} revisions are stored"


@round_end
def delete_the_application_s_orphans(sim, history):
    """With their Works, as `karmadad orphans --delete` does."""
    app = sim.state(Application)
    works = sim.stored(sim.host, "Work")
    for member in sim.members if app.may_remain or history.restored else ():
        for name, obj in _objects(sim, member).items():
            work = works.get((f"karmada-es-{member.name}", obj["metadata"]["annotations"]["work.karmada.io/name"]))
            if work is None or "deletions keep" in work["metadata"]["annotations"].get("karmadad.io/held", ""):
                sim.note(f"delete the orphan {name} on {member.name}")
                member.delete(*key_of(obj))
                if work:
                    sim.host.delete(*key_of(work))
    if "app-data" not in _objects(sim, sim.host):  # a rollback may have put its deletion off
        sim.history.deleted.add("app-data")
    app.ordered, app.may_remain, app.is_unstaged = set(), set(), False
    for (namespace, _), binding in sim.stored(sim.host, "ResourceBinding").items():
        if namespace == NAMESPACE:  # a removal that waits out a member's 429 may outlast the round
            app.ordered.update(_removals(binding))
