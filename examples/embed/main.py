"""Runs karmadad inside another program: python main.py karmadad.yaml NAMESPACE DEPLOYMENT

It adds a division strategy, prints what happens in the fleet, and ends once the Deployment is ready everywhere.
"""

import asyncio
import sys

import karmadad


def evenly(division: karmadad.Division) -> dict[str, int]:
    """A policy chooses this with `replicaScheduling: {strategy: evenly}`."""
    return karmadad.webster(division.replicas, {each.name: 1 for each in division.candidates}, division.uid)


async def narrate(daemon: karmadad.Daemon) -> None:
    async with daemon.events() as events:
        async for event in events:
            match event:
                case karmadad.MemberChanged(name=name, ready=ready, reason=reason):
                    print(f"member {name}: {'ready' if ready else reason}")
                case karmadad.WorkloadChanged(kind="Deployment", name=name, clusters=clusters, ready=False):
                    print(f"{name} is on its way to {clusters}")
                case karmadad.Notice(warning=True, kind=kind, name=name, message=message):
                    print(f"warning about {kind} {name}: {message}")


async def main(config_file: str, namespace: str, name: str) -> None:
    plugins = karmadad.Plugins()
    plugins.add_strategy("evenly", evenly)
    daemon = karmadad.Daemon(karmadad.Config.load(config_file), plugins)
    narrator = asyncio.create_task(narrate(daemon))
    async with daemon:
        replicas = await daemon.wait_ready("apps/v1", "Deployment", name, namespace, timeout=120)
    await narrator
    print(f"{name} is ready: {replicas}")


if __name__ == "__main__":
    try:
        asyncio.run(main(*sys.argv[1:4]))
    except karmadad.KarmadadError as error:
        sys.exit(f"error: {error}")
