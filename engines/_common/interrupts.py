"""These names have moved to `cryptoframe._concurrency`."""

from cryptoframe._concurrency import exiting as exiting
from cryptoframe._concurrency import in_background as in_background
from cryptoframe._concurrency import uninterrupted as uninterrupted
