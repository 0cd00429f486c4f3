"""Stored formats: key files, certificates and the header of an encrypted file."""
