"""The objects on a token: making, finding, pairing and deleting keys and their certificates."""
