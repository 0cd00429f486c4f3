"""A fixture for applications' own tests, and the contract suite's summary.

pytest loads this in every run of every project, so it is a package apart, and imports nothing yet.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from cryptoframe_engines._common.softhsm import ThrowawayToken


@pytest.fixture
def softhsm_token() -> Iterator[ThrowawayToken]:
    """A new, empty SoftHSM token, with its `spec`, `label`, `pin` and `module`.

    While the test runs, `cryptoframe.open()` with no spec opens it, in child processes too.
    """
    from cryptoframe_engines._common.softhsm import environment, throwaway_token

    with (
        throwaway_token("test") as token,
        environment(token.environment | {"CRYPTOFRAME_ENGINE": token.spec}),
    ):
        yield token


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """Say how many of the contract suite's cases each engine passed only by refusing."""
    passed, refusals = Counter[str](), Counter[str]()
    for report in terminalreporter.stats.get("passed", []):
        properties = dict(getattr(report, "user_properties", ()))
        if name := properties.get("cryptoframe_contract"):
            passed[name] += 1
            refusals[name] += "cryptoframe_refusal" in properties
    for name, count in sorted(passed.items()):
        terminalreporter.write_line(
            f"contract {name}: of {count} cases passed, {count - refusals[name]} ran on the engine"
            f" and {refusals[name]} were refusals"
        )
