"""Any engine as a read-only PKCS#11 token, on a Unix socket that p11-kit-client.so connects to.

A request arrives on a `_connection` of the `_server`. `_calls` decodes it by p11-kit's `_protocol`
and passes it to that `_client`'s sessions. All clients share one `_token`, whose `_objects` are
read from the engine by `_contents`, and are used with the `_mechanisms` that the engine can do.
"""
