"""Changes a template's replicas on the host, as a user's edit would. The scheduler then divides them as usual."""

from dataclasses import dataclass

from karmadad.api.objects import Object, Ref
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.host import HostApi
from karmadad.core.completion import may_complete
from karmadad.errors import KarmadadError
from karmadad.interpret.chain import Interpreters
from karmadad.interpret.hooks import Operation


class Unscalable(KarmadadError):
    """A template does not exist, or has no replica count that can be set."""


@dataclass
class TemplateScaler:
    """Scales any kind whose replicas karmadad can divide, with the `patch` that it needs to claim the template."""

    templates: Templates
    interpreters: Interpreters
    host: HostApi

    async def find(self, key: Ref) -> Object:
        """The template. It is read from the host if no policy has its kind cached."""
        template, resource = self.templates.get(key), self.host.discovery.preferred(key.group_kind)
        if resource is None or not resource.namespaced:
            raise Unscalable(f"the host serves no namespaced kind {key.group_kind}")
        if template is None and not self.templates.loaded_at(key.group_kind):
            template = await self.host.client.find(resource, key.namespace, key.name)
        if template is None or template["metadata"].get("deletionTimestamp"):
            raise Unscalable(f"{key} does not exist")
        return template

    async def replicas(self, template: Object) -> int:
        key = Ref.of(template)
        can_scale = self.interpreters.handles(template, Operation.REVISE_REPLICAS) and not may_complete(key.group_kind)
        if not can_scale or (replicas := await self.interpreters.replicas(template)) is None:
            raise Unscalable(f"a {key.kind} cannot be scaled")
        return replicas.total

    async def scale(self, template: Object, replicas: int) -> None:
        """Writes nothing if it has that many. The host refuses the write if the template's spec has changed."""
        import jsonpatch

        if await self.replicas(template) == replicas:
            return
        revised = await self.interpreters.revise_replicas(template, replicas)
        if await self.replicas(revised) != replicas:
            raise Unscalable(f"the interpreter of {template['kind']} does not set its replicas to {replicas}")
        # Unlike the resourceVersion, the generation stays when the status is written, as it is all through a scaling.
        metadata = template["metadata"]
        unchanged = ("uid", "generation" if "generation" in metadata else "resourceVersion")
        tests = [{"op": "test", "path": f"/metadata/{field}", "value": metadata[field]} for field in unchanged]
        await self.templates.patch(template, [*tests, *jsonpatch.make_patch(template, revised)])
