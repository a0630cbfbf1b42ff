"""What is never propagated, whatever the policies say: Karmada's own objects, and those that the config skips."""

import re
from collections.abc import Iterable, Iterator

from karmadad.api import marks
from karmadad.api.objects import Object, Ref, labels_of
from karmadad.errors import KarmadadError

DEFAULT_NAMESPACES = ("kube-.*",)

_RESERVED_NAMESPACES = re.compile(r"karmada-system|karmada-cluster|karmada-es-.*")
_OWN_GROUPS = ("cluster", "policy", "work", "config", "networking", "autoscaling", "remedy", "apps")
_ALWAYS_SKIPPED = (*(f"{own}.karmada.io" for own in _OWN_GROUPS), "events.k8s.io", "v1/Event", "coordination.k8s.io/v1")
# It holds the host's client CAs, which would replace a member's own.
_HOST_AUTHENTICATION = Ref("", "ConfigMap", "kube-system", "extension-apiserver-authentication")

_GROUP = r"(?!v1(?:/|$))(?P<group>[a-z0-9][a-z0-9.-]*)"
_KIND = r"(?P<kind>[A-Z][A-Za-z0-9-]*)"
_FORMS = (
    re.compile(rf"{_GROUP}(?:/(?P<version>[a-z][a-z0-9-]*)(?:/{_KIND})?)?"),
    re.compile(rf"(?P<group>)(?P<version>v1)/{_KIND}"),
)


class InvalidSkip(KarmadadError):
    """An entry among the skipped namespaces or APIs cannot be read."""


class Skips:
    def __init__(self, namespaces: Iterable[str] = DEFAULT_NAMESPACES, apis: Iterable[str] = ()) -> None:
        """`namespaces` are regexes for whole names. `apis` take the forms of Karmada's --skipped-propagating-apis."""
        self._namespaces = [_RESERVED_NAMESPACES, *map(_compile, namespaces)]
        entries = (entry.strip() for listed in (*_ALWAYS_SKIPPED, *apis) for entry in listed.split(";"))
        self._apis = {api for entry in entries if entry for api in _parse_apis(entry)}

    def kind(self, api_version: str, kind: str) -> bool:
        group, _, version = api_version.rpartition("/")
        return not self._apis.isdisjoint([(group, "", ""), (group, version, ""), (group, version, kind)])

    def namespace(self, name: str) -> bool:
        return bool(name) and any(pattern.fullmatch(name) for pattern in self._namespaces)

    def object(self, obj: Object) -> bool:
        ref = Ref.of(obj)
        return (
            self.kind(obj["apiVersion"], ref.kind)
            or self.namespace(ref.namespace)
            or ref == _HOST_AUTHENTICATION
            or marks.CLAIMED_BY in labels_of(obj)
        )

    def follows_automatically(self, namespace: Object) -> bool:
        """Whether a Namespace goes to every member without a policy."""
        name = namespace["metadata"]["name"]
        opted_out = labels_of(namespace).get(marks.SKIP_AUTO_PROPAGATION, "").lower() == "true"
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
