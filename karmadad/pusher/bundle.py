"""Sorts the input into templates, policies and interpreters, each as a host would have stored it."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from karmadad.api import lint, resources
from karmadad.api.defaults import with_defaults
from karmadad.api.interpreter import INTERPRETER_CUSTOMIZATION, INTERPRETER_WEBHOOK_CONFIGURATION
from karmadad.api.kinds import declared_kinds
from karmadad.api.meta import InvalidObject, decode
from karmadad.api.names import DNS_SUBDOMAIN
from karmadad.api.objects import GroupKind, Object, Ref, Resource, dig, group_of, with_value, without
from karmadad.api.override import CLUSTER_OVERRIDE_POLICY, OVERRIDE_POLICY, OverridePolicy
from karmadad.api.policy import CLUSTER_PROPAGATION_POLICY, PROPAGATION_POLICY, PropagationPolicy
from karmadad.core.apply.drift import as_stored
from karmadad.core.matching.precedence import Match, PolicyIndex
from karmadad.core.matching.skipping import Skips
from karmadad.interpret.configured import ConfiguredInterpreters
from karmadad.pusher import helm, steps
from karmadad.pusher.results import Plan, PlannedCopy, PushError, Skipped
from karmadad.pusher.schemas import Fault, admit
from karmadad.pusher.sources import Manifest
from karmadad.util.documents import Location
from karmadad.util.text import suggestion

PROPAGATION = (PROPAGATION_POLICY, CLUSTER_PROPAGATION_POLICY)
OVERRIDE = (OVERRIDE_POLICY, CLUSTER_OVERRIDE_POLICY)
INTERPRETATION = (INTERPRETER_CUSTOMIZATION, INTERPRETER_WEBHOOK_CONFIGURATION)
OWN_KINDS = {resource.group_kind: resource for resource in (*PROPAGATION, *OVERRIDE, *INTERPRETATION)}
# Those that only a running daemon acts on, such as autoscalers.
_DAEMON_KINDS = {kind.resource.group_kind: kind.resource for kind in declared_kinds() if kind.needed_for}
# Members may have a controller of their own for these, so they are pushed wherever they are served.
_STANDARD_KINDS = {kind.resource.group_kind for kind in declared_kinds() if kind.is_standard}
_NEEDS_DAEMON = "only a running daemon can act on it; apply it to a host instead"

# A bad name would otherwise be reported as one that no policy selects. Other groups, such as RBAC's, allow more.
_STRICTLY_NAMED = ("", "apps", "batch")
ALWAYS_SKIPPED = Skips(namespaces=())


@dataclass
class Bundle:
    """The input of one push, sorted by what each object is for."""

    templates: dict[Ref, Object] = field(default_factory=dict)
    policies: PolicyIndex[PropagationPolicy] = field(default_factory=PolicyIndex)
    overrides: PolicyIndex[OverridePolicy] = field(default_factory=PolicyIndex)
    interpreters: dict[Ref, Object] = field(default_factory=dict)
    for_daemon: dict[Ref, Object] = field(default_factory=dict)  # of the kinds that only a live plan takes
    origins: dict[Ref, Manifest] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    skipped: dict[Ref, Skipped] = field(default_factory=dict)
    postponed: list[PlannedCopy] = field(default_factory=list)  # the copies for members that are unreachable

    def add(self, obj: Object) -> PropagationPolicy | OverridePolicy | None:
        """Files the object in place of any of its name. Returns it as a policy, if it is one."""
        ref = Ref.of(obj)
        own = OWN_KINDS.get(ref.group_kind)
        if own in PROPAGATION:
            self.policies.add(policy := with_defaults(decode(obj, PropagationPolicy)))
            return policy
        if own in OVERRIDE:
            self.overrides.add(override := with_defaults(decode(obj, OverridePolicy)))
            return override
        (self.interpreters if own else self.templates)[ref] = obj
        return None

    def matching(self, obj: Object, skips: Skips) -> list[Match[PropagationPolicy]]:
        """The policies that select the object and may have it."""
        return [match for match in self.policies.matching(obj) if not skips.object(obj, match.policy)]

    def is_unasked(self, obj: Object, skips: Skips) -> bool:
        """Whether the object is skipped, and no policy asks for it."""
        return skips.object(obj) and not self.matching(obj, skips)

    def skip(self, ref: Ref, reason: str) -> None:
        self.skipped[ref] = Skipped(ref, reason)
        self.warnings.append(f"{self.about(ref)} is skipped: {reason}")

    def about(self, ref: Ref, *location: str | int) -> str:
        """How a message about the object begins."""
        origin = self.origins.get(ref)
        return f"{origin.where(*location)}: {ref}" if origin else str(ref)

    def plan(self, copies: Iterable[PlannedCopy], errors: Iterable[str]) -> Plan:
        """A plan with this input's warnings, and with what it skips."""
        warnings, skipped = tuple(dict.fromkeys(self.warnings)), tuple(self.skipped.values())
        return Plan(copies=(*copies, *self.postponed), errors=tuple(errors), warnings=warnings, skipped=skipped)

    async def load_interpreters(self, sources: ConfiguredInterpreters) -> None:
        sources.load([*self.interpreters.values(), *self.templates.values()])
        problems = []
        for script in sources.lua.scripts:
            owner = Ref(*INTERPRETER_CUSTOMIZATION.group_kind, "", script.owner)
            if owner in self.origins and (fault := sources.lua.duplication(script) or await sources.lua.check(script)):
                problems.append(f"{self.origins[owner].where()}: {fault}")
        if problems:
            raise PushError(problems)


def defined_by(crd: Object) -> list[Resource]:
    """What a server serves once it has the CRD. Nothing for any other object, or for a CRD too broken to say."""
    group, versions = dig(crd, "spec", "group"), dig(crd, "spec", "versions")
    kind, plural = dig(crd, "spec", "names", "kind"), dig(crd, "spec", "names", "plural")
    if GroupKind.of(crd) != resources.CRD.group_kind or not isinstance(versions, list):
        return []
    namespaced = dig(crd, "spec", "scope") == "Namespaced"
    served = (Resource(group, dig(each, "name"), kind, plural, namespaced) for each in versions if dig(each, "served"))
    return [resource for resource in served if all(isinstance(part, str) for part in resource[:4])]


def bundle_of(
    manifests: Sequence[Manifest],
    served: Iterable[Resource],
    namespace: str,
    skips: Skips,
    hooks: Collection[str] = (),
    allowed: Collection[str] = (),
    *,
    for_daemon: bool = False,
) -> Bundle:
    """`served` is what the clusters serve now, and `namespace` is for the objects that name none.

    `hooks` are the Helm commands whose hooks were asked for, and `allowed` the namespaces that are not to be skipped.
    """
    defined = (resource for manifest in manifests for resource in defined_by(manifest.obj))
    available = [*served, *defined]
    kinds = {(each.api_version, each.kind): each for each in (*available, *OWN_KINDS.values(), *_DAEMON_KINDS.values())}
    as_templates = _STANDARD_KINDS.intersection(each.group_kind for each in available)
    bundle, problems, unwanted_hooks = Bundle(), [], []
    for manifest in manifests:
        resource = kinds.get((manifest.obj["apiVersion"], manifest.obj["kind"]))
        hook = helm.hook_of(manifest.obj)
        unwanted = helm.reason_to_skip(hook, hooks) if hook else ""
        if resource is None and not unwanted:
            problems.append(f"{manifest.where('kind')}: {_not_served(manifest.obj, kinds)}")
            continue
        obj = _with_metadata(manifest.obj, resource is None or resource.namespaced, namespace)
        ref = Ref.of(obj)
        if unwanted:  # a chart may give it the name of a hook that is wanted, since Helm never has both at once
            unwanted_hooks.append((ref, manifest, unwanted))
            continue
        if first := bundle.origins.get(ref):
            problems.append(f"{manifest.where()}: {ref} is already defined at {first.where()}")
            continue
        bundle.origins[ref] = manifest
        if ref.group_kind in as_templates and not for_daemon:
            bundle.warnings.append(
                f"{bundle.about(ref)}: a push copies no endpoints, so the members' controller has to"
            )
        if ref.group_kind in _DAEMON_KINDS and ref.group_kind not in as_templates:
            bundle.for_daemon[ref] = obj
            if not for_daemon:
                problems.append(f"{bundle.about(ref)}: {_NEEDS_DAEMON}")
            continue
        faults: Iterable[Fault] = (
            _add_own(bundle, obj) if ref.group_kind in OWN_KINDS else _add_template(bundle, obj, skips)
        )
        if ref.group_kind in OWN_KINDS and not for_daemon:
            faults = chain(_approvals(obj), faults)
        elif not for_daemon:
            faults = chain(((("metadata", "annotations", key), fault) for key, fault in steps.faults(obj)), faults)
            bundle.warnings += [f"{bundle.about(ref)}: {each}" for each in steps.oversights(obj)]
        for location, fault in faults:
            problems.append(": ".join(filter(None, (bundle.about(ref, *location), _field_path(location), fault))))
    if problems:
        raise PushError(problems)
    for ref, manifest, reason in unwanted_hooks:
        bundle.origins.setdefault(ref, manifest)
        bundle.skip(ref, reason)
    for ref, obj in list(bundle.templates.items()):
        if ref.namespace not in allowed and bundle.is_unasked(obj, skips):
            del bundle.templates[ref]
            bundle.skip(ref, f"`skip` in the config covers its namespace; --allow-namespace {ref.namespace} sends it")
    if bundle.skipped and not bundle.templates:  # or the push would succeed at nothing
        raise PushError(bundle.warnings)
    return bundle


def _not_served(obj: Object, kinds: Iterable[tuple[str, str]]) -> str:
    api_version, kind = obj["apiVersion"], obj["kind"]
    if versions := [version for version, served in kinds if served == kind]:
        hint = suggestion(api_version, versions)
    elif siblings := [served for version, served in kinds if version == api_version]:
        hint = suggestion(kind, siblings)
    else:
        hint = "add its CustomResourceDefinition to the files"
    return f"no cluster serves {api_version} {kind}; {hint}"


def _with_metadata(obj: Object, namespaced: bool, namespace: str) -> Object:
    """As kubectl does, this drops the namespace of a cluster-scoped object, and reads a label with no value as ""."""
    metadata = {key: value for key, value in obj["metadata"].items() if value is not None}
    for key in ("labels", "annotations"):
        if values := metadata.pop(key, None):
            metadata[key] = {name: value or "" for name, value in values.items()}
    obj = {**obj, "metadata": metadata}
    if not namespaced:
        return without(obj, "metadata", "namespace")
    return with_value(obj, ("metadata", "namespace"), metadata.get("namespace") or namespace)


def _approvals(obj: Object) -> Iterator[Fault]:
    stages = dig(obj, "spec", "rollout", "stages")
    for index, stage in enumerate(stages if isinstance(stages, list) else ()):
        if dig(stage, "approval") is True:
            yield ("spec", "rollout", "stages", index, "approval"), "a push has nobody to ask for approval"


def _add_own(bundle: Bundle, obj: Object) -> Iterator[Fault]:
    obj, faults = admit(obj)
    yield from faults
    try:
        policy = None if faults else bundle.add(obj)
    except InvalidObject as error:
        yield (), str(error)
        return
    bundle.warnings += [f"{bundle.about(Ref.of(obj))}: {each}" for each in (lint.problems(policy) if policy else ())]


def _add_template(bundle: Bundle, obj: Object, skips: Skips) -> Iterator[Fault]:
    if ALWAYS_SKIPPED.object(obj) or skips.kind(obj["apiVersion"], obj["kind"]):
        yield (), "is never propagated: it is Karmada's own or a cluster's, or `skip` in the config covers it"
    elif group_of(obj["apiVersion"]) in _STRICTLY_NAMED and not re.fullmatch(DNS_SUBDOMAIN, obj["metadata"]["name"]):
        yield ("metadata", "name"), "must be lower-case letters, digits, '-' or '.', with a letter or digit at each end"
    elif GroupKind.of(obj) == resources.CRD.group_kind and not defined_by(obj):
        yield ("spec",), "needs a group, names with a kind and a plural, and a version that is served"
    else:
        # Server-side apply never removes a key that came from a Secret's stringData. Bad values are left to be refused.
        plain: Any = obj.get("stringData")
        is_text = isinstance(plain, dict) and all(isinstance(value, str | None) for value in plain.values())
        bundle.add(as_stored(obj) if is_text else obj)


def _field_path(location: Location) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location).removeprefix(".")
