"""Stored formats: key files and certificates."""
