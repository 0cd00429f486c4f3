"""`python -m engines.bench.https`: nginx's TLS handshakes, with its key behind `cryptoframe serve`.

A `_site` is an `_nginx` and whatever holds its key. `_load` drives one with ab, and `_contest`
takes the sites in turn and checks each engine's signatures against nginx's handshakes.
"""
