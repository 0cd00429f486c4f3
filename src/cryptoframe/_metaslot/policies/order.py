"""The policy `order`: the first member that can do it."""

from typing import Any

from ..router import FAILOVER_ERRORS, Router


class OrderRouter(Router):
    def run(self, *arguments: Any) -> Any:
        first = self._first
        if first is None or first[0].outage or self._lost_until:
            return self._try_in_turn(self._candidates, arguments)
        try:
            return first[1].run(*arguments)
        except FAILOVER_ERRORS as error:
            skipped = self._after_failure({}, first[0], error)
        return self._try_in_turn(self._candidates, arguments, skipped)
