"""The key store: a folder with a file for each key. docs/engines/software.md has the format."""

from .folder import AskSecret, KeyStore, StoredKey
from .key_file import stored_secret

__all__ = ["AskSecret", "KeyStore", "StoredKey", "stored_secret"]
