"""An application under `rollout.scope: Policy`, and the ways to change it and to look at it."""

import json

from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, config_map, deployment, image_of, manifest
from tests.harness.command_line import karmadad
from tests.harness.waiting import eventually

MEMBERS = ("member1", "member2", "member3")
CANARY = {"name": "canary", "clusters": {"clusterNames": ["member1"]}}
GATE = {"name": "production", "approval": True}
LABELS = {"part-of": "shop"}
KINDS = (
    ("apps/v1", "Deployment"),
    ("batch/v1", "Job"),
    *(("v1", kind) for kind in ("ConfigMap", "Secret", "Service", "PersistentVolumeClaim")),
)


def labelled(obj):
    return obj | {"metadata": obj["metadata"] | {"labels": LABELS}}


def content_of(obj):
    """What tells one version of an object from another."""
    if "template" in obj.get("spec", {}):
        return image_of(obj)
    return next(iter(obj.get("data", {}).values()), "")


class Application:
    """Its policy, `shop`, selects by a label. The objects' names differ, whatever their kinds."""

    def __init__(self, fleet, namespace, *, cluster_wide=False):
        self.fleet, self.host, self.namespace = fleet, fleet.host, namespace
        kind = "ClusterPropagationPolicy" if cluster_wide else "PropagationPolicy"
        self.policy_key = POLICY_API, kind, "shop", "" if cluster_wide else namespace
        self.released = []
        self.host.create_namespace(namespace)

    def govern(self, *stages, rollout=True, spec=None, **rules):
        selector = {"namespace": self.namespace, "labelSelector": {"matchLabels": LABELS}}
        selectors = [{"apiVersion": version, "kind": kind, **selector} for version, kind in KINDS]
        spec = {"resourceSelectors": selectors, "propagateDeps": True, **(spec or {})}
        if rollout:
            defaults = {"scope": "Policy", "settleSeconds": 2, "progressDeadlineSeconds": 20, "onFailure": "Rollback"}
            spec["rollout"] = {"stages": list(stages), **defaults, **rules}
        self.host.apply(manifest(*self.policy_key, spec=spec))

    def objects(self, version, *, image=None):
        """A Deployment, its settings, and a ConfigMap with the version in its name, which only the Deployment needs."""
        web = deployment("web", self.namespace, 3, image=image or version, labels=LABELS)
        web["spec"]["template"]["spec"]["volumes"] = [{"name": "files", "configMap": {"name": f"files-{version}"}}]
        settings = config_map("settings", self.namespace, {"mode": version}, labels=LABELS)
        return [web, settings, config_map(f"files-{version}", self.namespace, {"page": version})]

    def release(self, *objects):
        """As `helm upgrade` does: it applies the objects, and then deletes those that the last release had."""
        for obj in objects:
            self.host.apply(obj)
        for key in {*map(key_of, self.released)} - {*map(key_of, objects)}:
            self.host.delete(*key)
        self.released = objects

    def on(self, member):
        """By name, the content of each copy there."""
        listed = (obj for kind in KINDS for obj in self.fleet[member].list(*kind, self.namespace))
        managed = (obj for obj in listed if "karmada.io/managed" in obj["metadata"].get("labels", {}))
        return {obj["metadata"]["name"]: content_of(obj) for obj in managed}

    def record(self):
        annotations = self.host.get(*self.policy_key)["metadata"].get("annotations", {})
        return json.loads(annotations.get("karmadad.io/rollout", '{"progress": {}}'))

    def until(self, phase, objects, *, canary=None, message=""):
        """Waits until every member has just those objects, or member1 has `canary`."""

        def check():
            record = self.record()
            progress = record["progress"]
            assert (progress.get("phase", "Progressing"), record.get("pending", "")) == (phase, ""), progress
            assert message in progress.get("message", "")
            for member in MEMBERS:
                wanted = canary if canary is not None and member == "member1" else objects
                assert self.on(member) == {obj["metadata"]["name"]: content_of(obj) for obj in wanted}, member
            return True

        eventually(check, timeout=90)

    def install(self, *more):
        """Rolls out the first version, with a canary. Returns its objects."""
        objects = [*self.objects("v1"), *more]
        self.govern(CANARY)
        self.release(*objects)
        self.until("Complete", objects)
        return objects

    def steer(self, *args, code=0, name="policy/shop"):
        namespace = ["-n", self.namespace] if self.policy_key[3] else []
        return karmadad("rollout", *args, name, *namespace, "--kubeconfig", self.host.kubeconfig, code=code)

    def bound(self):
        bindings = self.host.list("work.karmada.io/v1alpha2", "ResourceBinding", self.namespace)
        return {each["spec"]["resource"]["name"] for each in bindings}

    def revision_secrets(self):
        return self.host.list("v1", "Secret", "karmada-system", labels="karmadad.io/revision-of-policy")
