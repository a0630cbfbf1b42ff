"""A member's object comes out of the cache as it went in."""

import orjson
import pytest

from karmadad.api import wellknown
from karmadad.api.objects import with_value
from karmadad.core.apply.managers import WRITTEN_FIELDS
from karmadad.member.objects import Cached
from tests.harness.builders import config_map

LISTS = {WRITTEN_FIELDS: "eJyNU01", wellknown.MANAGED_LABELS: ""}


def annotated(name, annotations):
    obj = config_map(name, "shop")
    return orjson.loads(orjson.dumps(with_value(obj, ("metadata", "annotations"), annotations) if annotations else obj))


@pytest.mark.parametrize("annotations", [{}, {"a": "b"}, LISTS, {**LISTS, wellknown.FLEET: "blue"}])
def test_an_object_is_kept_whole(annotations):
    obj = annotated("web", annotations)
    cached = Cached.of(obj)
    assert cached.unpacked() == obj == annotated("web", annotations)
    assert cached.fleet == annotations.get(wellknown.FLEET, "")


def test_objects_with_the_same_fields_hold_one_list_of_them():
    one, other = (Cached.of(annotated(name, LISTS)) for name in ("web", "db"))
    assert one.field_lists is other.field_lists
    assert b"eJyNU01" not in bytes(one.packed)
