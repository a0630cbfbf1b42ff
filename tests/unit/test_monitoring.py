"""The dashboard, the alert rules, and the gauges that are counted for a scrape."""

import itertools
import json
import re
import shutil
import subprocess
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest
import yaml

from karmadad.api.binding import Binding, BindingSpec, ObjectReference, TargetCluster
from karmadad.controllers.census import Census
from karmadad.core import census
from karmadad.runtime.metrics import Metrics

ROOT = Path(__file__).parents[2]
PANELS = json.loads((ROOT / "config/grafana/dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel.get("targets", ())]


def test_every_metric_of_our_own_has_a_panel_and_no_query_names_another():
    metrics = Metrics()
    assert metrics.services and metrics.autoscaling and metrics.cron_firings
    assert metrics.etcd and metrics.backups and metrics.notifications
    served = set(re.findall(r"^# TYPE (karmadad_\w+)", metrics.render().decode(), re.MULTILINE))

    def named_in(text):
        return set(re.findall(r"(karmadad_\w+?)(?:_bucket)?\{", text))

    assert named_in(" ".join(QUERIES)) == served
    assert named_in((ROOT / "config/grafana/alerts.yaml").read_text()) <= served


def test_no_two_panels_share_an_id_or_a_place():
    places = [each["gridPos"] for each in PANELS]
    cells = [
        cell
        for at in places
        for cell in itertools.product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
    ]
    assert len(set(cells)) == len(cells)
    assert len({each["id"] for each in PANELS}) == len(PANELS)


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_the_rules_and_the_queries(tmp_path):
    rules = [
        {"record": f"panel{index}", "expr": query.replace("$__rate_interval", "5m")}
        for index, query in enumerate(QUERIES)
    ]
    (tmp_path / "panels.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    for verb, path in (("check", tmp_path / "panels.yaml"), ("test", ROOT / "tests/cases/alerts.yaml")):
        result = subprocess.run(["promtool", verb, "rules", path], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


def test_a_gauge_has_a_bounded_number_of_series_and_the_right_sum():
    counts = defaultdict(Counter)
    for index in [*range(1500), 0]:
        census.add_bounded(counts, census.Series("gauge", (f"namespace{index}", "member")))
    found = counts["gauge"]
    assert (len(found), found["namespace0", "member"], found["(other)", "(other)"]) == (1001, 2, 500)


@pytest.mark.anyio
async def test_other_tasks_run_and_change_the_cache_during_a_scrape():
    resource = ObjectReference(api_version="v1", kind="ConfigMap", namespace="shop", name="settings")
    binding = Binding(spec=BindingSpec(resource=resource, clusters=[TargetCluster(name="a")]))
    cache, metrics = dict.fromkeys(range(5000), binding), Metrics()
    Census(SimpleNamespace(values=cache.values), SimpleNamespace(records=list), SimpleNamespace(informer={}), metrics)

    async def delete_one_each_turn():
        while True:
            cache.popitem()
            await anyio.lowlevel.checkpoint()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(delete_one_each_turn)
        text = await metrics.scrape()
        tasks.cancel_scope.cancel()
    assert b'karmadad_out_of_sync_workloads{member_cluster="a",namespace="shop"} 5000.0\n' in text
    assert len(cache) <= 4990
