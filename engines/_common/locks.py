"""These names have moved to `cryptoframe._concurrency`."""

from cryptoframe._concurrency import LOCK_TIMEOUT_SECONDS as LOCK_TIMEOUT_SECONDS
from cryptoframe._concurrency import ReadWriteLock as ReadWriteLock
