"""The routing policies, which differ in the member that they try first."""

from ..router import Router
from .balance import BalanceRouter
from .fastest import FastestRouter

POLICIES = {"order": Router, "balance": BalanceRouter, "fastest": FastestRouter}
