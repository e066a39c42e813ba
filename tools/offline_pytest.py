# SPDX-License-Identifier: Apache-2.0
"""A pytest plugin that skips each test as it tries to reach another machine.

Many of the base's tests download assets or models, and none is marked so.
"""

import sys
from typing import Any

import pytest

_LOOPBACK = (None, "", "127.0.0.1", "::1", "localhost")


def _skip_if_remote(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if (host.decode() if isinstance(host, bytes) else host) not in _LOOPBACK:
        pytest.skip("needs the network", allow_module_level=True)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--min-passed", type=int, default=0, help="fail if skips leave fewer than this"
    )


def pytest_configure() -> None:
    sys.addaudithook(_skip_if_remote)


def pytest_sessionfinish(session: pytest.Session) -> None:
    reporter: Any = session.config.pluginmanager.get_plugin("terminalreporter")
    passed = len(reporter.stats.get("passed", []))
    if passed < session.config.getoption("min_passed"):
        reporter.write_line(f"\nOnly {passed} tests passed: fewer than --min-passed.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
