"""What stands on the keys: encrypting and signing files, and TLS."""
