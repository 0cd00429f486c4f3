"""A loaded PKCS#11 module: one in a process for each file, however spelled, and each server."""

from __future__ import annotations

import atexit
import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import cryptoframe as cf
from cryptoframe.provider import reset_after_fork
from pkcs11 import PKCS11Error

from .._common.softhsm import environment
from ._binding import Library, load, return_code, share
from ._errors import report
from ._fork import ForkGate

if TYPE_CHECKING:
    from ._address import TokenIdentity
    from ._token import Token

T = TypeVar("T")

_SERVER_VARIABLE = "P11_KIT_SERVER_ADDRESS"

log = logging.getLogger("cryptoframe.pkcs11")


class Module:
    """Every call into the module is made inside `gate`.

    It is never finalised merely because engines were closed: other code in the process may be
    using it. It is restarted only when none of our connections is alive.
    """

    def __init__(self, path: Path, server: str | None) -> None:
        self.path, self._server = path, server
        self.gate = ForkGate()
        self.tokens: dict[TokenIdentity, Token] = {}
        self.library: Library
        self.ours = True
        """False if other code initialised the module, and so may restart it behind our back."""
        self.membership = threading.RLock()
        """Held while an engine joins or leaves a token."""
        self._lent = False
        self._loaded = False
        self._inherited = False
        self.init_args: bytes | None = None
        reset_after_fork(self)
        # A daemon thread that is inside while the module's destructors run would crash the exit.
        atexit.register(self.gate.shut)

    @staticmethod
    def at(path: Path, server: str | None) -> Module:
        try:
            handle = load(str(path))
        except (OSError, AttributeError) as error:
            raise cf.EngineUnavailable(f"{path} is no PKCS#11 module: {error}") from None
        name = handle, server
        return _modules.get(name) or _modules.setdefault(name, Module(path, server))

    @property
    def shared(self) -> bool:
        return self._lent or not self.ours

    def prepare(self, init_args: bytes | None) -> None:
        """Get ready for a new engine. Call with `membership`, outside the gate."""
        in_use = any(token.users for token in self.tokens.copy().values())
        if not (self._loaded and (in_use or self.shared)):
            with self.gate.alone():
                self._load(init_args)
        elif init_args not in (None, self.init_args):
            raise cf.InvalidInput(
                f"{self.path} is in use with other init_args; close its engines first"
            )

    def retrying(self, look: Callable[[], T]) -> T:
        """Look for a token, and if it is not there, again after a restart. Call outside the gate.

        A module may have lost its server, or been inherited from a parent process, or not know of a
        new token. One that other code uses is left alone for as long as it shows any token.
        """
        with self.gate:
            try:
                if self.library.running:
                    return look()
            except (PKCS11Error, cf.EngineUnavailable):
                if self.shared and self._shows_a_token():
                    raise
        with self.gate.alone():
            self.restart()
            return look()

    def _shows_a_token(self) -> bool:
        try:
            return bool(self.library.get_slots(token_present=True))
        except PKCS11Error:
            return False

    def _load(self, init_args: bytes | None) -> None:
        # Loading afresh shows the module any new configuration, tokens or server address.
        if self._loaded:
            self._stop()
            self.tokens.clear()
        try:
            # p11-kit's client makes a new instance each time, for the server that this names.
            with _loading, environment({_SERVER_VARIABLE: self._server} if self._server else {}):
                self.library = Library(str(self.path), self._restart_for_others)
        except PKCS11Error as error:
            raise cf.EngineUnavailable(f"{self.path} does not load: {error}") from None
        if self._server and not self.library.is_remote:
            raise cf.InvalidInput(f"server-address is for p11-kit-client, not for {self.path}")
        self._loaded, self.init_args = True, init_args
        self._start()

    def restart(self) -> None:
        """Restart the module, unless that would cut off a token that works. Call while alone."""
        if not (self.library.running and any(token.works() for token in self.tokens.values())):
            self._stop()
            self._start()

    def reset(self) -> None:
        self.membership = threading.RLock()
        if self._loaded and self.library.running:
            self.library.running, self._inherited = False, True

    def _stop(self) -> None:
        for token in self.tokens.values():
            token.disconnect(close_sessions=False)
        if self.library.running:
            self.library.stop()

    def _start(self) -> None:
        if self.gate.forked_mid_call:
            raise cf.EngineUnavailable(
                "this process was forked while a call was stuck in the module; start it anew"
            )
        try:
            self.ours, locks = self.library.start(self.init_args)
            # PKCS#11 has a forked child simply initialise again, and finalising first could end
            # the parent's sessions. Modules that do not notice the fork need it all the same.
            if self._inherited and not self.ours:
                self.library.stop()
                self.ours, locks = self.library.start(self.init_args)
        except PKCS11Error as error:
            advice = "the module's own configuration, and init_args"
            if "softhsm" in self.path.name:
                advice = "SOFTHSM2_CONF; Debian's default is only for the group softhsm"
            raise cf.EngineUnavailable(
                f"{report('C_Initialize', return_code(error))} in {self.path}; check {advice}"
            ) from None
        self._inherited = False
        # If its server dies with two calls in flight, p11-kit's client can leave one waiting for
        # ever. The server takes one call at a time, so little is lost.
        self.gate.single_file = not locks or self.library.is_remote
        if not locks:
            why = "it cannot lock" if self.ours else "other code initialised it first"
            log.warning("calls into %s are made one at a time, as %s", self.path, why)

    def _restart_for_others(self) -> None:
        with self.gate.alone():
            self._stop()
            self._start()


_modules: dict[tuple[int, str | None], Module] = {}
_loading = threading.Lock()  # held only inside a gate, so never at a fork


def _lend(path: str) -> Library | None:
    try:
        module = _modules[load(path, only_if_loaded=True), None]
    except (OSError, AttributeError, KeyError):
        return None
    module._lent = module._loaded
    return module.library if module._lent else None


share(_lend)
