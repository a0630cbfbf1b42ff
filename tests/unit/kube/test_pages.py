"""The reply to a list, whose items are parsed one at a time."""

import pytest

from karmadad.api.resources import CONFIG_MAP
from karmadad.kube.errors import KubeError
from karmadad.kube.pages import ListReply, PageItems


def read(body):
    reply = ListReply(body, "east")
    return reply.version, reply.token, list(PageItems(reply, CONFIG_MAP))


def test_items_get_their_type_and_the_page_its_place():
    body = b'{"items": [{"data": {"a": "]}"}}], "metadata": {"resourceVersion": "7", "continue": "next"}}'
    assert read(body) == ("7", "next", [{"data": {"a": "]}"}, "apiVersion": "v1", "kind": "ConfigMap"}])


@pytest.mark.parametrize("body", [b"{}", b'{"items": null, "metadata": null}', b'{"metadata": {"continue": null}}'])
def test_null_and_absent_parts_are_empty(body):
    assert read(body) == ("", "", [])


@pytest.mark.parametrize(
    "body",
    [
        b"<html>",
        b"[]",
        b'{"items": {}}',
        b'{"items": [1]}',
        b'{"items": [{"a": "\xff"}]}',
        b'{"items": ' + b"[" * 99_999,
    ],
    ids=range(6),
)
def test_what_is_no_list_of_objects_is_refused_with_the_servers_name(body):
    with pytest.raises(KubeError, match="east did not answer with a JSON object"):
        read(body)
