# SPDX-License-Identifier: Apache-2.0
"""A pytest plugin that skips each test as it tries to reach another machine.

Many of the base's tests download assets or models, and none is marked so.
"""

import gc
import sys
from collections.abc import Generator
from typing import Any

import pytest

_LOOPBACK = (None, "", "127.0.0.1", "::1", "localhost")
_REASON = "needs the network"
_remote_hosts: list[object] = []
_network_errors: list[BaseException] = []


def _skip_if_remote(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if (host.decode() if isinstance(host, bytes) else host) not in _LOOPBACK:
        _remote_hosts.append(host)
        pytest.skip(_REASON, allow_module_level=True)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--min-passed", type=int, default=0, help="fail if skips leave fewer than this"
    )


def pytest_configure() -> None:
    sys.addaudithook(_skip_if_remote)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    # The base's cleanup after each test is for GPUs, and takes half a second.
    for item in items:
        item.add_marker("skip_global_cleanup")


def pytest_runtest_logstart() -> None:
    _remote_hosts.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Also skip a test that failed because another thread was stopped."""
    # In Python 3.11.7, pytest's parsing of a traceback's source fails if a collection
    # meanwhile makes asyncio log another traceback.
    gc.disable()
    try:
        report = yield
    finally:
        gc.enable()
    if report.failed and call.excinfo:
        if _remote_hosts:
            # A shared fixture raises the same error again for later tests.
            _network_errors.append(call.excinfo.value)
        if any(call.excinfo.value is error for error in _network_errors):
            report.outcome, report.longrepr = "skipped", (str(item.path), 0, _REASON)
    return report


def pytest_sessionfinish(session: pytest.Session) -> None:
    reporter: Any = session.config.pluginmanager.get_plugin("terminalreporter")
    passed = len(reporter.stats.get("passed", []))
    if passed < session.config.getoption("min_passed"):
        reporter.write_line(f"\nOnly {passed} tests passed: fewer than --min-passed.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
