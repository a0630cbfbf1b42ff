"""Whole stories on real API servers that are too slow for `make test`. They have the end-to-end tests' fixtures."""

from tests.e2e.conftest import (  # noqa: F401
    bare_fleet,
    daemon,
    fleet,
    given_fleet,
    host,
    namespace,
    pytest_runtest_makereport,
    shared_daemons,
    start_daemon,
    start_proxy,
)
