import json
from datetime import timedelta

import click
import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from karmadad.api.meta import LabelSelector, Requirement
from karmadad.api.objects import Resource
from karmadad.cli.common.output import Coloured, age, print_data, print_table
from karmadad.core.matching.label_query import label_query, parse_label_query
from karmadad.errors import KarmadadError
from karmadad.kube.discovery import Served
from karmadad.query.kinds import UnknownType, find_kind
from karmadad.util.text import printable

SERVED = [
    Served(Resource(group, version, kind, f"{kind.lower()}s", True), frozenset(), short, kind.lower(), (), frozenset())
    for group, version, kind, short in [
        ("", "v1", "Event", ("ev",)),
        ("events.k8s.io", "v1", "Event", ("ev",)),
        ("example.com", "v2", "Gadget", ("widget",)),
        ("example.com", "v2", "Widget", ()),
        ("example.com", "v1", "Widget", ()),
    ]
]


def printed(function, *args, terminal=False, env=None):
    command = click.Command("print", callback=lambda: function(*args))
    return CliRunner().invoke(command, color=terminal, env={"NO_COLOR": None} | (env or {})).stdout


@pytest.mark.parametrize(
    ("text", "index"),
    [
        ("ev", 0),
        ("Event", 0),
        ("events.events.k8s.io", 1),
        ("ev.events", 1),
        ("widget", 3),
        ("widgets.v1.example.com", 4),
    ],
)
def test_types_resolve_as_in_kubectl(text, index):
    assert find_kind(SERVED, text) == SERVED[index].resource


def test_a_type_in_another_group_is_unknown():
    with pytest.raises(UnknownType):
        find_kind(SERVED, "widgets.apps")


def test_columns_line_up_whatever_the_cells_hold():
    rows = [["日本", 1], [Coloured("a\n", "red"), 2]]
    assert printed(print_table, ["A", "B"], rows) == "A      B\n日本   1\na\\n    2\n"
    assert "\x1b[31ma\\n\x1b[0m    2" in printed(print_table, [], rows, terminal=True)
    assert "\x1b" not in printed(print_table, [], rows, terminal=True, env={"NO_COLOR": "1"})


@given(st.text(), st.sampled_from(["json", "yaml"]))
def test_data_survives_printing_and_cannot_steer_a_terminal(text, output):
    result = printed(print_data, {"text": text}, output)
    assert (json.loads if output == "json" else yaml.safe_load)(result) == {"text": text}
    assert all(printable(line) == line for line in result.split("\n"))


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(-5, "0s"), (119, "119s"), (125, "2m5s"), (1140, "19m"), (11100, "3h5m"), (90000, "25h"), (180000, "2d2h")],
)
def test_age(seconds, text):
    assert age(timedelta(seconds=seconds)) == text


WORDS = st.from_regex(r"[a-z][a-z0-9.-]{0,5}", fullmatch=True)
REQUIREMENTS = st.builds(
    Requirement, key=WORDS, operator=st.sampled_from(["In", "NotIn"]), values=st.lists(WORDS, min_size=1, max_size=3)
) | st.builds(Requirement, key=WORDS, operator=st.sampled_from(["Exists", "DoesNotExist"]), values=st.just([]))


@given(st.lists(REQUIREMENTS, max_size=4))
def test_label_queries_read_back(requirements):
    selector = LabelSelector(match_expressions=requirements)
    assert parse_label_query(label_query(selector)) == selector


def test_equality_in_label_queries():
    assert label_query(parse_label_query("a=b, c == d,e!=")) == "a in (b),c in (d),e notin ()"


@pytest.mark.parametrize("text", ["a in", "a,", "=b", "a b", "!a=b"])
def test_a_malformed_label_query_is_refused(text):
    with pytest.raises(KarmadadError):
        parse_label_query(text)
