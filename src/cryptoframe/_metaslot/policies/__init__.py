"""The routing policies. Each entry of `POLICIES` makes the policy of one new metaslot."""

from collections.abc import Callable

from ..router import Policy, Router
from .balance import BalanceRouter
from .fastest import FastestPolicy

POLICIES: dict[str, Callable[[], Policy]] = {
    "order": lambda: Router,
    "balance": lambda: BalanceRouter,
    "fastest": FastestPolicy,
}
