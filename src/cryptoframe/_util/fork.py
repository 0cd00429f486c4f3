"""These names have moved to `cryptoframe._concurrency`."""

from .._concurrency import reset_after_fork as reset_after_fork
