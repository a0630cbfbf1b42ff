"""Replicas for any custom resource whose CRD has a `scale` subresource, which says where the count is kept."""

from collections.abc import Mapping

from karmadad.api.objects import Object, dig, with_value
from karmadad.interpret.hooks import Interpreter, InterpreterError, Replicas

# The keys that lead to the replica count, by API version and kind.
ScalePaths = Mapping[tuple[str, str], tuple[str, ...]]


def scale_paths(crd: Object) -> ScalePaths:
    group, kind = dig(crd, "spec", "group"), dig(crd, "spec", "names", "kind")
    return {
        (f"{group}/{version.get('name')}", kind): tuple(path.removeprefix(".").split("."))
        for version in dig(crd, "spec", "versions", default=[])
        if isinstance(path := dig(version, "subresources", "scale", "specReplicasPath"), str)
    }


class ScaleSource:
    def __init__(self) -> None:
        self._paths: dict[tuple[str, str], tuple[str, ...]] = {}

    def clear(self) -> None:
        self._paths.clear()

    def replace(self, old: ScalePaths, new: ScalePaths) -> set[tuple[str, str]]:
        """Take in one CRD's change, and return the kinds that it affects."""
        for target in old:
            self._paths.pop(target, None)
        self._paths.update(new)
        return {target for target, _ in old.items() ^ new.items()}

    def interpreter_for(self, api_version: str, kind: str) -> Interpreter | None:
        path = self._paths.get((api_version, kind))
        if path is None:
            return None

        def replicas(obj: Object) -> Replicas:
            count = dig(obj, *path, default=0)
            if type(count) is not int or count < 0:
                raise InterpreterError(f"{'.'.join(path)}, which the CRD's scale subresource names, is not a count")
            return Replicas(count)

        def revise_replicas(obj: Object, count: int) -> Object:
            # An absent count is the operator's to choose. Writing 0 there would stop the workload.
            return obj if dig(obj, *path) is None and not count else with_value(obj, path, count)

        return Interpreter(api_version, kind, replicas=replicas, revise_replicas=revise_replicas)
