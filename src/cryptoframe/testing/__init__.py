"""The contract that every engine keeps, as a pytest suite to inherit. It needs pytest.

class TestMyEngine(EngineContract):
    required = [(cf.EC("P-256"), cf.ECDSA("sha256"))]

    @pytest.fixture
    def engine_spec(self):
        return "mine:url=..."
"""

import pkgutil

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{m.name}" for m in pkgutil.iter_modules(__path__)))

from ._concurrency import ConcurrencyContract  # noqa: E402
from ._key_establishment import KeyEstablishmentContract  # noqa: E402
from ._lifecycle import LifecycleContract  # noqa: E402
from ._management import ManagementContract  # noqa: E402
from ._signatures import SignatureContract  # noqa: E402
from ._symmetric import SymmetricContract  # noqa: E402
from ._wrapping import WrappingContract  # noqa: E402

__all__ = ["EngineContract"]


class EngineContract(
    LifecycleContract,
    ManagementContract,
    ConcurrencyContract,
    SignatureContract,
    KeyEstablishmentContract,
    SymmetricContract,
    WrappingContract,
):
    """Subclass this, list what is `required`, and supply the fixture `engine_spec`.

    Nothing is skipped. What the engine says that it supports must agree with the software engine,
    and the rest must raise `Unsupported`. pytest's summary says how many cases were such refusals.

    An engine that can neither import nor generate keys is tested with those that its `keys()`
    lists. On one that makes only persistent keys, each case stores its keys and then removes them.
    If it cannot import and is slow to generate, store a key of each spec beforehand, under a label
    that begins with "contract sample". The suite destroys only keys that it made.
    """
