"""What all of the engine's keys have in common."""

from collections.abc import Callable
from typing import Any

from cryptoframe.provider import ProviderKey


class HostKey(ProviderKey):
    remove_file: Callable[[], None] | None = None

    def host_copy(self) -> Any:
        return self.export()

    def destroy(self) -> None:
        if self.remove_file:
            self.remove_file()
