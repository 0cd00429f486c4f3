"""Threads, batches, locks and `fork`, for the framework and the built-in engines.

The standard library's thread pool, queue and condition do not give the guarantees below.

**Interrupts.** A signal handler, such as that of Ctrl-C, can raise on the main thread whenever a
Python function starts or any call returns. A lock that Python code releases, as in `Condition` and
`Thread.start`, can then stay locked for good. So a caller here touches only objects that are
written in C, and worker threads do the bookkeeping. Steps that must not be separated go through
`uninterrupted`, which moves them off the main thread.

**Fork.** A child has a copy of every lock, but only the thread that forked. So `fork` first waits
for threads to leave each `ForkLock`, and `reset_after_fork` gives objects new locks in the child.

**Exit.** No thread keeps the process alive, even if its call never returns. Idle threads end.

**A limit on threads.** If no thread can start, work runs on the caller's thread. A task that
needs a thread of its own, as a call with a timeout does, fails with `EngineUnavailable` instead.

**gevent.** Its sockets work only in the thread that made them, while a native call blocks every
greenlet of its thread. So workers are greenlets under gevent, unless `native` threads are asked
for. `Wakeup` lets other greenlets run while it waits. `Lock` and `RLock` are always the system's
own, so code must not sleep or use a socket while it holds one on the main thread.
"""

# ruff: noqa: F401 (the imports are what this package offers)
from .batching import BatchedCall, Batcher
from .fork import ForkLock, openssl_lock, reset_after_fork
from .locks import LOCK_TIMEOUT_SECONDS, ReadWriteLock
from .native import Lock, RLock, Wakeup, has_native_threads
from .sharing import SharedCalls
from .threads import (
    Task,
    ThreadPool,
    TimedTask,
    call_abandoned,
    exiting,
    host_cpus,
    in_background,
    start_thread,
    uninterrupted,
)
