"""Plumbing that knows nothing of keys or engines."""
