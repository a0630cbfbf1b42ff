from hypothesis import given
from hypothesis import strategies as st
from lupa.lua51 import LuaRuntime

from karmadad.interpret.lua.tables import TableReader, to_lua

scalars = st.booleans() | st.integers(-(2**53), 2**53) | st.floats(allow_nan=False, allow_infinity=False) | st.text()
values = st.recursive(
    scalars, lambda inner: st.lists(inner, min_size=1) | st.dictionaries(st.text(), inner), max_leaves=15
)


@given(values)
def test_json_survives_the_round_trip(value):
    lua = LuaRuntime(encoding=None)
    assert TableReader(lua, [value]).read(to_lua(lua, value)) == value


def test_an_empty_map_in_any_input_wins_over_an_empty_list():
    lua = LuaRuntime(encoding=None)
    for originals in ([{"a": []}, {"a": {}}], [{"a": {}}, {"a": []}]):
        assert TableReader(lua, originals).read(lua.eval("{a = {}}")) == {"a": {}}
