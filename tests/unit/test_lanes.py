"""`make test` runs every lane."""

import re
from pathlib import Path

import pytest

from tests import lanes

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("variable", ["LANES", "PARTS"])
def test_the_makefile_runs_every_lane(variable):
    [listed] = re.findall(rf"^{variable} := (.*)", (CHECKOUT / "Makefile").read_text(), re.MULTILINE)
    assert sorted(re.findall(r"lane-(\S+)", listed)) == sorted(lanes.LANES)
