"""Informers against a real API server that restarts, drops connections and loses its data."""

import anyio
import pytest

from karmadad.api.objects import Resource
from karmadad.api.resources import CONFIG_MAP
from karmadad.kube.client import Client
from karmadad.kube.credentials import KubeconfigCredentials
from karmadad.runtime.informer import Informer, as_object
from tests.e2e.kube.test_kube_client import ROLE, definition
from tests.unit.kube.scripted import running, until

pytestmark = pytest.mark.anyio


def connect(target):
    return Client(KubeconfigCredentials(target.kubeconfig), name=target.name)


def thing(namespace, name, **metadata):
    return {"metadata": {"namespace": namespace, "name": name, **metadata}}


def names(informer):
    return {obj["metadata"]["name"] for obj in informer.values()}


@pytest.mark.parametrize("metadata_only", [False, True])
async def test_each_change_is_heard_once(host, namespace, metadata_only):
    host.create_namespace(namespace)
    async with connect(host) as client:
        informer = Informer(client, CONFIG_MAP, as_object, labels=f"test={namespace}", metadata_only=metadata_only)
        changes = []
        informer.subscribe(lambda old, new, _: changes.append((bool(old), new and new["kind"])))
        async with running(informer.run):
            await informer.synced.wait()
            informer.record(await client.create(CONFIG_MAP, thing(namespace, "a", labels={"test": namespace})))
            assert "managedFields" not in informer.get(namespace, "a")["metadata"]
            informer.record(await client.patch(CONFIG_MAP, namespace, "a", {"data": {"a": "b"}}))
            assert ("data" in informer.get(namespace, "a")) != metadata_only
            await client.patch(CONFIG_MAP, namespace, "a", {"metadata": {"labels": None}})
            await until(lambda: not len(informer))
    assert changes == [(False, "ConfigMap"), (True, "ConfigMap"), (True, None)]


async def test_a_kind_is_waited_for(host):
    late = Resource("informer.example.io", "v1", "Latecomer", "latecomers", True)
    async with connect(host) as client:
        informer = Informer(client, late, as_object)
        async with running(informer.run):
            await until(lambda: informer.error)
            assert not informer.synced.is_set()
            host.install_crds(definition(late))
            await until(lambda: informer.synced.is_set() and not informer.error)


async def test_catch_up_needs_no_watch_and_the_watch_survives_a_new_token(host, namespace, start_proxy):
    host.create_namespace(namespace)
    proxy = start_proxy(host)
    proxy.fail(500, when=lambda *_: "watch=true" in proxy.requests[-1][1])
    async with connect(host) as direct, connect(proxy) as client:
        uid = (await direct.create(ROLE, thing(namespace, "old")))["metadata"]["uid"]
        informer = Informer(client, ROLE, as_object, namespace=namespace)
        async with running(informer.run):
            await until(lambda: informer.error)
            await direct.delete(ROLE, namespace, "old", uid=uid)
            await direct.create(ROLE, thing(namespace, "new,a=b\\"))
            await informer.catch_up(anyio.current_time())
            assert names(informer) == {"new,a=b\\"}

            proxy.rotate_token()
            proxy.heal()
            proxy.drop_connections()
            await direct.create(ROLE, thing(namespace, "later"))
            await until(lambda: names(informer) == {"new,a=b\\", "later"})


async def test_a_restart_deletes_nothing_and_lost_data_is_noticed(host, namespace):
    host.create_namespace(namespace)
    async with connect(host) as client:
        informer = Informer(client, CONFIG_MAP, as_object, namespace=namespace)
        gone = []
        informer.subscribe(lambda old, new, _: new or gone.append(old["metadata"]["name"]))
        await client.create(CONFIG_MAP, thing(namespace, "first"))
        async with running(informer.run):
            await informer.synced.wait()
            await anyio.to_thread.run_sync(host.stop)
            await until(lambda: informer.error)
            await anyio.to_thread.run_sync(host.start)
            await client.create(CONFIG_MAP, thing(namespace, "second"))
            await until(lambda: names(informer) == {"first", "second"})
            assert gone == []

            await anyio.to_thread.run_sync(host.wipe)
            host.create_namespace(namespace)
            await client.create(CONFIG_MAP, thing(namespace, "third"))
            await until(lambda: names(informer) == {"third"})
