"""`python -m engines.bench.https`: nginx's TLS handshakes, with its key behind `cryptoframe serve`.

A site is an nginx and whatever holds its key. `_benchmark.py` loads each site in turn with ab, and
checks the engine's count of signatures against nginx's count of handshakes.
"""
