"""The routing policies: a file for each, and an entry here that makes one for a new metaslot."""

from collections.abc import Callable

from ..router import Policy
from .balance import BalanceRouter
from .fastest import FastestPolicy
from .order import OrderRouter

POLICIES: dict[str, Callable[[], Policy]] = {
    "order": lambda: OrderRouter,
    "balance": lambda: BalanceRouter,
    "fastest": FastestPolicy,
}
