"""With karmadad installed, run: pip install pytest-asyncio; pytest"""

import asyncio

import pytest
from aiohttp.test_utils import TestClient, TestServer
from kubernetes_asyncio.client import ApiClient, AppsV1Api
from kubernetes_asyncio.config import new_client_from_config
from service import SPREAD_EVERYWHERE, deployment, new_app

from karmadad.testing import ThrowawayFleet


@pytest.mark.asyncio
@pytest.mark.karmadad(start=False)  # the service brings its own daemon
async def test_an_app_follows_the_members_that_are_added(karmadad_fleet: ThrowawayFleet) -> None:
    members = {member.name: member for member in karmadad_fleet.members}

    async def connect(name: str | None) -> ApiClient:
        cluster = members[name] if name else karmadad_fleet.host
        return await new_client_from_config(str(cluster.kubeconfig))

    async with TestClient(TestServer(new_app(connect))) as http, asyncio.timeout(180):
        assert (await http.put("/members/member1")).status == 202
        assert await (await http.put("/apps/web?image=nginx:1.27")).json() == {"member1": 2}

        assert (await http.put("/members/member2")).status == 202
        while await (await http.get("/members")).json() != {"member1": True, "member2": True}:  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        assert await (await http.put("/apps/web?image=nginx:1.28")).json() == {"member1": 2, "member2": 2}
        assert (await (await http.get("/apps/web")).json())["member2"] == "matches the placement"

        refusal = await http.put("/apps/web?image=")
        assert refusal.status == 400 and "image: Required value" in (await refusal.json())["error"]

    for member in karmadad_fleet.members:
        async with member.client() as api:
            copy = await AppsV1Api(api).read_namespaced_deployment("web", "default")
        assert (copy.spec.template.spec.containers[0].image, copy.status.ready_replicas) == ("nginx:1.28", 2)


@pytest.mark.asyncio
@pytest.mark.karmadad(members=1)
async def test_the_manifests_become_ready(karmadad_fleet: ThrowawayFleet) -> None:
    daemon = karmadad_fleet.daemon

    await daemon.apply(deployment("web", "nginx:1.27"), SPREAD_EVERYWHERE)

    assert await daemon.wait_ready("apps/v1", "Deployment", "web", "default", timeout=120) == {"member1": 2}
