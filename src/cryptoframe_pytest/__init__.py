"""Fixtures for applications' own tests.

pytest loads this in every run of every project, so it is a package apart, and imports nothing yet.
"""

from __future__ import annotations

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
