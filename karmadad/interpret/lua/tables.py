"""JSON as Lua tables and back, by Karmada's rules, since existing scripts depend on every one of them."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from lupa.lua51 import LuaRuntime, lua_type

from karmadad.errors import KarmadadError
from karmadad.interpret.lua.protocol import RESULT_BYTES

MAX_DEPTH = 100
# What each value counts towards the size limit, beside its text.
VALUE_BYTES = 8

# The keys that lead to a value. List indices are left out.
Path = tuple[str, ...]


class NotJson(KarmadadError):
    """A Lua value has no JSON form."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{'.'.join(path) or 'the value'} {problem}")


def to_lua(lua: LuaRuntime, value: Any) -> Any:
    """Nulls are dropped, from lists too."""
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, dict):
        return lua.table_from({key.encode(): to_lua(lua, item) for key, item in value.items() if item is not None})
    if isinstance(value, list):
        return lua.table_from([to_lua(lua, item) for item in value if item is not None])
    return float(value) if type(value) is int else value


class TableReader:
    """Turns one Lua value into JSON.

    Lua cannot tell an empty map from an empty list, so a nested empty table is dropped, unless one of the
    `originals` shows which of the two belongs at that path.
    """

    def __init__(self, lua: LuaRuntime, originals: Iterable[Any] = ()) -> None:
        self._seen = lua.table()
        self._room = RESULT_BYTES
        self._empty: dict[Path, Any] = {}
        for original in originals:
            for path, empty in _empty_values(original, ()):
                if self._empty.get(path) != {}:
                    self._empty[path] = empty

    def read(self, value: Any, path: Path = (), depth: int = 0) -> Any:
        self._room -= VALUE_BYTES + (len(value) if isinstance(value, bytes) else 0)
        if self._room < 0:
            raise NotJson((), f"is larger than {RESULT_BYTES >> 20} MiB")
        if value is None or isinstance(value, int):
            return value
        if isinstance(value, bytes):
            # A script can cut a character in half. Go's encoder replaces the remains too.
            return value.decode(errors="replace")
        if isinstance(value, float):
            if not math.isfinite(value):
                raise NotJson(path, "is not a finite number")
            return int(value) if value.is_integer() and abs(value) < 2**63 else value
        if lua_type(value) != "table":
            raise NotJson(path, f"is a {lua_type(value)}")
        return self._read_table(value, path, depth)

    def _read_table(self, table: Any, path: Path, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise NotJson((), f"is nested more than {MAX_DEPTH} levels deep")
        if self._seen[table]:
            raise NotJson(path, "is a table that appears twice")
        self._seen[table] = True

        keys = list(table)
        if all(isinstance(key, bytes) for key in keys):
            fields = {}
            for key in sorted(keys):
                name = self.read(key)
                if (value := self._read_nested(table[key], (*path, name), depth)) is not None:
                    fields[name] = value
            return fields
        indices = range(1, len(keys) + 1)
        if not all(type(key) is int and key in indices for key in keys):
            raise NotJson(path, "has keys that are neither all strings nor 1 to n")
        items = (self._read_nested(table[index], path, depth) for index in indices)
        return [item for item in items if item is not None]

    def _read_nested(self, value: Any, path: Path, depth: int) -> Any:
        converted = self.read(value, path, depth + 1)
        # A table that only lost its own empty children stays.
        if converted == {} and next(iter(value), None) is None:
            return self._empty.get(path)
        return converted


def _empty_values(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if value in ({}, []):
        yield path, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _empty_values(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _empty_values(item, path)
