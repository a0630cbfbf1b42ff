import json
from random import Random

import pytest

from karmadad.core.gateway import merging
from karmadad.core.gateway.merging import Extent, Position
from karmadad.core.gateway.splicing import Element, ListSplitter


def test_a_merged_version_is_karmadas():
    merged = merging.merged_version({"member2": "205", "member1": "100"})
    assert merged == "eyJtZW1iZXIxIjoiMTAwIiwibWVtYmVyMiI6IjIwNSJ9"
    assert merging.member_versions(merged) == {"member1": "100", "member2": "205"}


@pytest.mark.parametrize("text", ["", "0", "12345", "é", "W10", "eyJhIjoxfQ"])
def test_other_text_is_no_version_and_no_token(text):
    assert merging.member_versions(text) == {}
    with pytest.raises(merging.InvalidToken):
        Position.decode(text)


def test_an_answer_that_does_not_fit_waits_for_the_next_page():
    answers = {"a": Extent(3, "1", ""), "b": Extent(0, "2", ""), "c": Extent(3, "3", "more"), "d": Extent(1, "4", "")}
    taken, position = merging.first_page(answers, 5)
    assert (taken, position.pending, position.token) == (["a"], ["c", "d"], "")
    taken, position = merging.first_page(answers, 6)
    assert (taken, position.pending, position.token) == (["a", "c"], ["c", "d"], "more")
    assert Position.decode(position.encode()) == position


def test_an_object_goes_back_to_its_member_as_it_came():
    obj = {"metadata": {"name": "web", "resourceVersion": "7", "annotations": {"own": "kept"}}}
    shown = merging.marked(obj, {merging.CLUSTER: "a", merging.CACHED_FROM: "a"}, merging.merged_version({"a": "7"}))
    assert merging.for_member(shown, "a") == obj


def _item(random, index):
    """It is full of what looks like the boundary between two items."""
    decoys = [{"metadata": {"namespace": "shop"}} for _ in range(random.randrange(8))]
    metadata = {"name": f"item-{index}", "namespace": random.choice(["shop", "hidden"])}
    if random.random() < 0.5:
        metadata["annotations"] = {merging.CLUSTER: "forged", "note": '},{"metadata":"items":[é'}
    return {"metadata": metadata, "spec": {"items": decoys}}


def test_a_list_is_the_same_however_it_is_cut_into_chunks():
    for seed in range(200):
        random = Random(seed)
        items = [_item(random, index) for index in range(random.randrange(12))]
        envelope = {"apiVersion": "v1", "kind": "PodList", "metadata": {"resourceVersion": "5"}}
        style = random.choice(
            [{"separators": (",", ":")}, {"separators": (",", ":"), "sort_keys": True}, {"indent": 1}]
        )
        data = json.dumps({**envelope, "items": items}, ensure_ascii=False, **style).encode()
        splitter = ListSplitter()
        size, found = random.choice([7, 100, 1000]), []
        for start in range(0, len(data), size):
            found += splitter.feed(data[start : start + size])
        elements = [Element(each, is_row=False) for each in found + splitter.finish()]
        found = [each.marked("a", {merging.CLUSTER: "a"}) for each in elements if each.namespace == "shop"]

        wanted = [item for item in items if item["metadata"]["namespace"] == "shop"]
        for item in wanted:
            item["metadata"].setdefault("annotations", {})[merging.CLUSTER] = "a"
        assert ([json.loads(each) for each in found], splitter.envelope) == (wanted, envelope), seed


def test_items_come_out_before_the_list_has_ended():
    splitter = ListSplitter()
    assert len(splitter.feed(b'{"kind":"PodList","items":[{"metadata":{}},{"metadata":{}},{"metadata":{"na')) == 2
    with pytest.raises(ValueError, match="truncated"):
        splitter.finish()
