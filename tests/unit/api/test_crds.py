import json
from pathlib import Path

import pytest

from karmadad.api import crds

each_crd = pytest.mark.parametrize("crd", crds.definitions(), ids=lambda crd: crd["spec"]["names"]["kind"])


def contents(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def test_config_crds_is_in_step_with_the_models(tmp_path):
    crds.main([str(tmp_path)])
    stored, generated = contents(Path(__file__).parents[3] / "config/crds"), contents(tmp_path)
    stale = [name for name in stored | generated if stored.get(name) != generated.get(name)]
    assert not stale, "run: python -m karmadad.api.crds config/crds"


def undescribed(schema, path):
    for name, field in schema.get("items", schema).get("properties", {}).items():
        if path or name not in ("apiVersion", "kind", "metadata"):
            yield from undescribed(field, f"{path}.{name}") if field.get("description") else [f"{path}.{name}"]


@each_crd
def test_every_field_is_described(crd):
    assert list(undescribed(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], "")) == []


def test_bindings_and_works_run_no_cel():
    written_often = [crd for crd in crds.definitions() if crd["spec"]["group"] == "work.karmada.io"]
    assert len(written_often) == 3
    assert "x-kubernetes-validations" not in json.dumps(written_often)
