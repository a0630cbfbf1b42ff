"""Override policies, from their example."""

from pathlib import Path

import pytest
import yaml

from tests.harness.builders import config_map, deployment
from tests.harness.waiting import eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "overrides"


def container(obj):
    return obj["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.portable
def test_the_example(tenant, daemon, namespace):
    tenant.host.kubectl("apply", "-n", namespace, "-f", EXAMPLE)
    shop, settings = deployment("shop", namespace), config_map("shop", namespace)

    eventually(lambda: tenant.where(shop) == tenant.where(settings) == {"member1", "member2"})
    assert {
        name: (container(o)["image"], container(o)["env"][0]["value"]) for name, o in tenant.copies(shop).items()
    } == {
        "member1": ("nginx:1.27", "member1"),
        "member2": ("nginx:1.27-alpine", "member2"),
    }
    currencies = [yaml.safe_load(obj["data"]["shop.yaml"])["currency"] for obj in tenant.copies(settings).values()]
    assert currencies == ["USD", "EUR"]
