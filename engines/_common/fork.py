"""These names have moved to `cryptoframe._concurrency`."""

from cryptoframe._concurrency import ForkLock as ForkLock
