"""Cached values share their equal parts, and are never changed by that."""

import copy
import json

from hypothesis import given
from hypothesis import strategies as st

from karmadad.api.meta import Condition, ObjectMeta
from karmadad.runtime.informer import SharingDecoder
from karmadad.util.sharing import share

# Few and confusable, so that two values often have parts that Python takes for equal.
LEAVES = st.sampled_from([None, 0, 1, 0.0, -0.0, 1.0, True, False, "", "a"])
JSON = st.recursive(
    LEAVES, lambda each: st.lists(each, max_size=2) | st.dictionaries(st.sampled_from("ab"), each), max_leaves=6
)


def text(value):
    return json.dumps(value, sort_keys=True)


@given(JSON, JSON)
def test_sharing_changes_neither_value(value, like):
    before = text(value), text(like)
    assert (text(share(value, like)), text(like)) == before


def test_numbers_and_booleans_that_python_takes_for_equal_stay_apart():
    assert text(share({"a": [1], "b": {"c": 1.0}}, {"a": [True], "b": {"c": 1}})) == '{"a": [1], "b": {"c": 1.0}}'


def test_equal_parts_of_objects_and_models_become_one():
    like = {"name": "a", "containers": [{"name": "a", "ports": [{"port": 80}]}]}
    value = share({"name": "b", "containers": [{"name": "b", "ports": [{"port": 80}]}, {}]}, like)
    assert value["containers"][0]["ports"] is like["containers"][0]["ports"]
    assert value["containers"][1:] == [{}]

    one = ObjectMeta(name="a", labels={"app": "web"})
    other = share(ObjectMeta(name="b", labels={"app": "web"}), one)
    assert (other.name, other.labels is one.labels, other.finalizers is one.finalizers) == ("b", True, True)
    assert isinstance(share([Condition(type="a", status="True")], [{"type": "a", "status": "True"}])[0], Condition)


def test_a_value_that_is_too_deep_to_compare_is_left_alone():
    value, like = {"b": 1}, {"b": 2}
    for _ in range(20_000):
        value, like = {"a": value}, {"a": like}
    assert share(value, like) is value


def test_new_and_settled_objects_each_share_with_their_like():
    decode, status = SharingDecoder(copy.deepcopy), {"conditions": [{"type": "Ready"}]}
    first, _, second = (decode(obj) for obj in ({"n": 1, "status": status}, {"n": 2}, {"n": 3, "status": status}))
    assert second["status"] is first["status"]
