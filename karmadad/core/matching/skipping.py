"""What is not propagated although a policy selects it: Karmada's own objects, and those that the config skips."""

import re
from collections.abc import Iterable, Iterator

from karmadad.api import wellknown
from karmadad.api.kinds import declared_kinds
from karmadad.api.names import HOST_AUTHENTICATION
from karmadad.api.objects import Object, Ref, labels_of
from karmadad.api.policy import PropagationPolicy, ResourceSelector
from karmadad.core.matching.precedence import selectors_for
from karmadad.core.matching.wildcard import is_wildcard
from karmadad.errors import KarmadadError

DEFAULT_NAMESPACES = ("kube-.*",)

_RESERVED_NAMESPACES = re.compile(r"karmada-system|karmada-cluster|karmada-es-.*")
_ALWAYS_SKIPPED = ("events.k8s.io", "v1/Event", "coordination.k8s.io/v1")  # beside the groups of karmadad's own kinds
# It holds the host's client CAs, which would replace a member's own.
_HOST_AUTHENTICATION = Ref("", "ConfigMap", *HOST_AUTHENTICATION)

_GROUP = r"(?!v1(?:/|$))(?P<group>[a-z0-9][a-z0-9.-]*)"
_KIND = r"(?P<kind>[A-Z][A-Za-z0-9-]*)"
_FORMS = (
    re.compile(rf"{_GROUP}(?:/(?P<version>[a-z][a-z0-9-]*)(?:/{_KIND})?)?"),
    re.compile(rf"(?P<group>)(?P<version>v1)/{_KIND}"),
)


class InvalidSkip(KarmadadError):
    """An entry among the skipped namespaces or APIs cannot be read."""


class Skips:
    """Says which kinds, namespaces and objects stay on the host."""

    def __init__(self, namespaces: Iterable[str] = DEFAULT_NAMESPACES, apis: Iterable[str] = ()) -> None:
        """`namespaces` are regexes for whole names. `apis` take the forms of Karmada's --skipped-propagating-apis."""
        self._namespaces = [_RESERVED_NAMESPACES, *map(_compile, namespaces)]
        own_groups = {kind.resource.group for kind in declared_kinds() if not kind.is_standard}
        entries = (entry.strip() for listed in (*own_groups, *_ALWAYS_SKIPPED, *apis) for entry in listed.split(";"))
        self._apis = {api for entry in entries if entry for api in _parse_apis(entry)}

    def kind(self, api_version: str, kind: str) -> bool:
        group, _, version = api_version.rpartition("/")
        return not self._apis.isdisjoint([(group, "", ""), (group, version, ""), (group, version, kind)])

    def namespace(self, name: str) -> bool:
        return bool(name) and any(pattern.fullmatch(name) for pattern in self._namespaces)

    def object(self, obj: Object, policy: PropagationPolicy | None = None) -> bool:
        return bool(self.why(obj, policy))

    def why(self, obj: Object, policy: PropagationPolicy | None = None) -> str:
        """Why the object is skipped, or "" if it is not. The policy that selects it may have asked for it."""
        ref = Ref.of(obj)
        if self.kind(obj["apiVersion"], ref.kind):
            return "its kind is skipped, as Karmada's own kinds, events, leases and those in skip.apis are"
        if ref == _HOST_AUTHENTICATION:
            also = f"the namespace {ref.namespace} is skipped, and " if self.namespace(ref.namespace) else ""
            return f"{also}it holds the host's own credentials"
        if wellknown.CLAIMED_BY in labels_of(obj):
            return f"its label {wellknown.CLAIMED_BY} leaves it to another controller"
        selectors = selectors_for(policy, obj) if policy else []
        if ref.group_kind == ("", "Namespace") and selectors and all(map(is_wildcard, selectors)):
            return self.why_namespace(ref.name)
        if policy and any(self.is_asked_for(policy, selector) for selector in selectors):
            return ""
        return self.why_namespace(ref.namespace)

    def why_namespace(self, name: str) -> str:
        if not self.namespace(name):
            return ""
        reason = f"the namespace {name} is skipped, as karmadad's own and those in skip.namespaces are"
        if not self._may_be_asked_for(name):
            return reason
        selector = f'apiVersion: "*", namespace: {name}, and a name or a labelSelector'
        return f"{reason}; to ask for it, give a ClusterPropagationPolicy a selector with {selector}"

    def is_asked_for(self, policy: PropagationPolicy, selector: ResourceSelector) -> bool:
        """Whether the selector opens a namespace such as kube-system, in which some charts put a Role.

        Only a wildcard can, so that no policy that was written for Karmada reaches further than it does there.
        """
        labels = selector.label_selector
        # NotIn and DoesNotExist match all that has no labels, such as the host's bootstrap tokens.
        demands = (each.operator in ("In", "Exists") for each in labels.match_expressions) if labels else ()
        narrowed = bool(selector.name or (labels and labels.match_labels)) or any(demands)
        cluster_wide = not policy.metadata.namespace
        return cluster_wide and is_wildcard(selector) and narrowed and self._may_be_asked_for(selector.namespace)

    def _may_be_asked_for(self, namespace: str) -> bool:
        """Only the default pattern gives way. Any other is the operator's decision, or karmadad's own namespace."""
        patterns = [each.pattern for each in self._namespaces if each.fullmatch(namespace)]
        return bool(patterns) and all(pattern in DEFAULT_NAMESPACES for pattern in patterns)

    def follows_automatically(self, namespace: Object) -> bool:
        """Whether a Namespace goes to every member without a policy."""
        name = namespace["metadata"]["name"]
        opted_out = labels_of(namespace).get(wellknown.SKIP_AUTO_PROPAGATION, "").lower() == "true"
        return not (name == "default" or opted_out or self.namespace(name))


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise InvalidSkip(f"skipped namespace {pattern!r} is not a regular expression: {error}") from None


def _parse_apis(entry: str) -> Iterator[tuple[str, str, str]]:
    """Group, version and kind, empty for any. After a comma, a bare kind shares the version of the one before."""
    prefix = ""
    for item in map(str.strip, entry.split(",")):
        spelt = item if "/" in item else prefix + item
        api = next(filter(None, (form.fullmatch(spelt) for form in _FORMS)), None)
        if api is None or ("," in entry and not api["kind"]):
            raise InvalidSkip(
                f"skipped API {entry!r} is not GROUP, GROUP/VERSION, GROUP/VERSION/Kind[,Kind] or v1/Kind[,Kind]"
            )
        prefix = spelt.rpartition("/")[0] + "/"
        yield api["group"], api["version"] or "", api["kind"] or ""
