"""The pytest plugin, which has the fixture `karmadad_fleet`. It imports only what pytest has imported already."""

import inspect
import sys
from collections.abc import AsyncIterator, Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from karmadad.testing.fleet import ThrowawayFleet

_MARKER = "karmadad(members=2, plugins=None, start=True): what the fixture karmadad_fleet starts"
_LOOP_SCOPES = ("function", "class", "module", "package", "session")


def pytest_configure(config: "pytest.Config") -> None:
    """The daemon has to run in the test's own event loop, so each kind of loop gets a fixture."""
    config.addinivalue_line("markers", _MARKER)
    fixtures = {"_karmadad_fleet_anyio": pytest.fixture(_new_fixture())}
    if pytest_asyncio := sys.modules.get("pytest_asyncio"):
        fixtures |= _asyncio_fixtures(getattr(pytest_asyncio, "fixture", pytest.fixture))
    holder = ModuleType("karmadad_fixtures")
    vars(holder).update(fixtures)
    config.pluginmanager.register(holder)


@pytest.fixture
def karmadad_fleet(request: pytest.FixtureRequest) -> "ThrowawayFleet":
    """A new host and members, all real API servers, with a running daemon. `@pytest.mark.karmadad` has its options."""
    if marker := request.node.get_closest_marker("asyncio"):
        loop = marker.kwargs.get("loop_scope") or _default_loop_scope(request.config)
    elif "anyio_backend" in request.fixturenames:
        loop = "anyio"
    else:
        pytest.fail("karmadad_fleet needs an async test, which pytest-asyncio or anyio runs", pytrace=False)
    fleet: ThrowawayFleet = request.getfixturevalue(f"_karmadad_fleet_{loop}")
    return fleet


def _asyncio_fixtures(fixture: Callable[..., Any]) -> dict[str, Any]:
    """This runs in every project that has karmadad installed, so no version of pytest-asyncio may make it fail."""
    if "loop_scope" not in inspect.signature(fixture).parameters:  # before 0.24
        return {"_karmadad_fleet_function": fixture(_new_fixture())}
    return {f"_karmadad_fleet_{scope}": fixture(_new_fixture(), loop_scope=scope) for scope in _LOOP_SCOPES}


def _default_loop_scope(config: "pytest.Config") -> str:
    try:
        return str(config.getini("asyncio_default_test_loop_scope"))
    except ValueError:  # older versions of pytest-asyncio lack the setting
        return "function"


def _new_fixture() -> Callable[..., AsyncIterator[Any]]:
    """A new function each time, since pytest-asyncio marks the one that it is given."""

    async def fleet(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> AsyncIterator[Any]:
        from karmadad.testing.fleet import throwaway_fleet

        marker = request.node.get_closest_marker("karmadad")
        options = {"directory": tmp_path_factory.mktemp("karmadad"), **(marker.kwargs if marker else {})}
        async with throwaway_fleet(**options) as running:
            yield running

    return fleet
