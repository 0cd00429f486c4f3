"""X.509 certificates and requests, signed by a key of any engine."""
