"""Starting and restarting a PKCS#11 module, which all of a process's engines share."""

import atexit
import logging
import os
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import cryptoframe as cf
from cryptoframe._concurrency import ForkLock, Lock, RLock, exiting, reset_after_fork, uninterrupted

from ..._common.modules import token_modules
from ..._common.softhsm import environment
from ..cryptoki import (
    Cryptoki,
    CryptokiError,
    OutOfDescriptors,
    load_library,
    skip_native_destructors,
)
from ..uri import Address
from .connection import Connection
from .softhsm_lock import folder_lock, tokens_folder

T = TypeVar("T")

_SERVER_VARIABLE = "P11_KIT_SERVER_ADDRESS"
_MODULE_OPTIONS = "module", "module_path", "module_name", "server_address"
_RESTART_TIMEOUT_SECONDS = 2.0
_EXIT_TIMEOUT_SECONDS = 2.0
_CONNECT_TIMEOUT_SECONDS = 5.0

log = logging.getLogger("cryptoframe.pkcs11")


class Module:
    """A loaded module. There is one for each library file, or each server of p11-kit's client.

    Every call into the module is made inside `lock`, which only a restart holds exclusively.
    Closing an engine never finalises the module, as other code in the process may be using it.
    """

    cryptoki: Cryptoki

    def __init__(self, path: Path, server: str | None) -> None:
        self.path, self._server = path, server
        self.lock = ForkLock()
        self.membership = RLock()
        """Held while an engine joins or leaves a token."""
        self.engines: weakref.WeakSet[object] = weakref.WeakSet()
        self.connections: list[weakref.ref[Connection]] = []
        self.init_args: bytes | None = None
        self.ours = True
        """False if other code initialised the module, and so may restart it without telling us."""
        self.survives_fork = True
        self._loaded = self._inherited = False
        reset_after_fork(self)

    @staticmethod
    def at(path: Path, server: str | None) -> "Module":
        name = load_library(path), server
        return _modules.get(name) or _modules.setdefault(name, Module(path, server))

    def connecting(self) -> AbstractContextManager[None]:
        """Take turns with other processes to connect, as SoftHSM needs, also behind a server."""
        server = self._server or os.environ.get(_SERVER_VARIABLE, "")
        socket = server.partition("unix:path=")[2]
        folder = Path(socket).parent if socket else tokens_folder()
        return folder_lock(folder, _CONNECT_TIMEOUT_SECONDS)

    def prepare(self, init_args: bytes | None) -> None:
        """Load the module afresh if nobody uses it, so that it sees any new configuration.

        Call with `membership`, outside `lock`.
        """
        if not (self._loaded and (self.engines or not self.ours)):
            try:
                self.lock.exclusive(lambda: self._load(init_args), _RESTART_TIMEOUT_SECONDS)
            except cf.EngineUnavailable:
                # A closed engine's call is stuck. The module's other tokens may work all the same.
                if not (self._loaded and self.cryptoki.library.running):
                    raise
        if init_args not in (None, self.init_args):
            raise cf.InvalidInput(
                f"{self.path} is in use with other init_args", hint="close its engines first"
            )

    def look(self, for_token: Callable[[Cryptoki], T]) -> T:
        """Run `for_token`. If it fails, restart the module and run it again. Call outside `lock`.

        A restart helps a module that lost its server, was forked, or has not seen a new token.
        """
        try:
            with self.lock.shared():
                try:
                    if self.cryptoki.library.running:
                        return for_token(self.cryptoki)
                except (CryptokiError, cf.EngineUnavailable):
                    if self._is_needed():
                        raise
            self.restart()
            with self.lock.shared():
                return for_token(self.cryptoki)
        except CryptokiError as error:
            raise cf.EngineUnavailable(f"the token cannot be reached: {error}") from None

    def restart(self) -> None:
        """Restart the module, unless that would cut off a token that works. Call outside `lock`."""

        def restart() -> None:
            if not (self.cryptoki.library.running and self._any_connection_works()):
                self._stop()
                self._start()

        self.lock.exclusive(restart, _RESTART_TIMEOUT_SECONDS)

    def adopt(self, connection: Connection) -> None:
        self.connections.append(weakref.ref(connection, self.connections.remove))

    def reset(self) -> None:
        """Forget the parent's sessions in a forked child. Its next call restarts and logs in."""
        self.membership = RLock()
        self._abandon_connections()
        if self._loaded and self.cryptoki.library.running:
            self.cryptoki.library.running, self._inherited = False, True

    def _is_needed(self) -> bool:
        """Return whether a restart would cut off one of our connections, or other code's."""
        try:
            return self._any_connection_works() or (not self.ours and bool(self.cryptoki.tokens()))
        except CryptokiError:
            return False

    def _any_connection_works(self) -> bool:
        live = (each for reference in self.connections.copy() if (each := reference()))
        return any(each.alive and each.is_sound(each.management_session) for each in live)

    def _abandon_connections(self) -> None:
        for reference in self.connections.copy():
            if connection := reference():
                connection.alive, connection.numbers_are_void = False, True

    def _load(self, init_args: bytes | None) -> None:
        if self._loaded:
            self._stop()
        try:
            # p11-kit's client makes a new instance each time, for the server that this names.
            with _loading, environment({_SERVER_VARIABLE: self._server} if self._server else {}):
                self.cryptoki = Cryptoki(self.path)
        except CryptokiError as error:
            raise cf.EngineUnavailable(f"{self.path} does not load: {error}") from None
        if self._server and not self.cryptoki.library.is_remote:
            raise cf.InvalidInput(f"server-address is for p11-kit-client, not for {self.path}")
        self._loaded, self.init_args = True, init_args
        self._start()

    def _stop(self) -> None:
        if self.lock.forked_mid_call or (self._inherited and not self.survives_fork):
            why = "a call was stuck in" if self.lock.forked_mid_call else "its parent had opened"
            raise cf.EngineUnavailable(
                f"this process was forked while {why} {self.path.name}, and cannot use it",
                hint="open the engine only after fork, or start a new process",
            )
        self._abandon_connections()
        if self.cryptoki.library.running:
            self.cryptoki.library.finalize()

    def _start(self) -> None:
        try:
            self.ours, locks = self.cryptoki.library.initialize(self.init_args)
            # The standard tells a forked child to initialise again without finalising, which could
            # end the parent's sessions. Only a module that missed the fork must be finalised.
            if self._inherited and not self.ours:
                self.cryptoki.library.finalize()
                self.ours, locks = self.cryptoki.library.initialize(self.init_args)
        except OutOfDescriptors as error:
            raise error.translated() from None
        except CryptokiError as error:
            advice = "the module's own configuration, and init_args"
            if "softhsm" in self.path.name:
                advice = "SOFTHSM2_CONF; Debian's default is only for the group softhsm"
            raise cf.EngineUnavailable(f"{error} in {self.path}", hint=f"check {advice}") from None
        self._inherited = False
        # If its server dies with two calls in flight, p11-kit's client can leave one waiting for
        # ever. The server takes one call at a time, so little is lost.
        self.lock.serial = not locks or self.cryptoki.library.is_remote
        if not locks:
            why = "it cannot lock" if self.ours else "other code initialised it first"
            log.warning("calls into %s are made one at a time, as %s", self.path, why)


_modules: dict[tuple[object, str | None], Module] = {}
_loading = Lock()  # held only inside a module's lock, so never at a fork
_held_at_exit: list[RLock] = []


def with_module(address: Address, work: Callable[[Module], T]) -> T:
    """Run `work` on a module that is ready, while no engine joins or leaves it."""

    def run() -> T:
        module = Module.at(address.path, address.server)
        with module.connecting(), module.membership:
            module.prepare(address.init_args)
            try:
                return work(module)
            except CryptokiError as error:
                raise error.translated() from None

    return uninterrupted(run)


def locate(options: Mapping[str, object]) -> Address:
    """Return the options' address. If they name no module, search the modules for `serial`."""
    if options.get("serial") and not any(options.get(name) for name in _MODULE_OPTIONS):
        for path in token_modules():
            address = Address.of({**options, "module": path})
            with suppress(cf.EngineUnavailable):
                with_module(address, partial(Module.look, for_token=address.choose))
                return address
    return Address.of(options)


@atexit.register
def _keep_threads_out() -> None:
    """Lock the modules at exit, since a call during a module's destructors would crash."""
    exiting.set()
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    for module in list(_modules.values()):
        drained = module.lock.acquire_all(_held_at_exit, deadline)
        harms_parent = module._inherited and not module.survives_fork
        if not drained or module.lock.forked_mid_call or harms_parent:
            skip_native_destructors()
