"""`python -m karmadad.local.sandbox.kubelet DIRECTORY MEMBER=PORT...` serves those members of that sandbox."""

import sys
from contextlib import AsyncExitStack
from pathlib import Path

import anyio

from karmadad.kube.client import Client
from karmadad.kube.credentials import KubeconfigCredentials
from karmadad.local.sandbox.kubelet.metrics import MetricsServer
from karmadad.local.sandbox.kubelet.pods import Kubelet
from karmadad.local.sandbox.kubelet.server import KubeletRoutes, listening
from karmadad.local.sandbox.layout import Layout
from karmadad.runtime import logs
from karmadad.runtime.tasks import run_all


async def _serve(layout: Layout, ports: dict[str, int]) -> None:
    kubelets: list[Kubelet] = []
    async with AsyncExitStack() as stack:
        for number, (member, port) in enumerate(ports.items(), 1):
            client = Client(KubeconfigCredentials(layout.kubeconfig(member)), name=member)
            kubelet = Kubelet(await stack.enter_async_context(client), number)
            kubelets.append(kubelet)
            routes = [*KubeletRoutes(kubelet).routes(), *MetricsServer(kubelet, kubelets, layout).routes()]
            await stack.enter_async_context(listening(routes, port, layout.kubelet_keys(member)))
        await run_all(*(kubelet.run for kubelet in kubelets))


if __name__ == "__main__":
    logs.configure()
    members = (argument.split("=") for argument in sys.argv[2:])
    anyio.run(_serve, Layout(Path(sys.argv[1])), {member: int(port) for member, port in members})
