"""The contract that every engine keeps, as a pytest suite to inherit. It needs pytest.

class TestMyEngine(EngineContract):
    required = [(cf.EC("P-256"), cf.ECDSA("sha256"))]

    @pytest.fixture
    def engine_spec(self):
        return "mine:url=..."
"""

import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}._{part}" for part in ("base", "asymmetric", "lifecycle", "symmetric"))
)

from ._asymmetric import AsymmetricContract  # noqa: E402
from ._lifecycle import LifecycleContract  # noqa: E402
from ._symmetric import SymmetricContract  # noqa: E402

__all__ = ["EngineContract"]


class EngineContract(LifecycleContract, AsymmetricContract, SymmetricContract):
    """Subclass this, list what is `required`, and supply the fixture `engine_spec`.

    Nothing is skipped. What the engine says that it supports must agree with the software engine,
    and the rest must raise `Unsupported`. An engine that can neither import nor generate keys is
    tested with those that its `keys()` lists; the suite destroys only keys that it made.
    """
