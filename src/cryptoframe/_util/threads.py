"""These names have moved to `cryptoframe._concurrency`."""

from .._concurrency import ThreadPool as ThreadPool
from .._concurrency import call_abandoned as call_abandoned
from .._concurrency import host_cpus as host_cpus
from .._concurrency import start_thread as start_thread
