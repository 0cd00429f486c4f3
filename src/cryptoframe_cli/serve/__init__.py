"""Any engine as a read-only PKCS#11 token, on a Unix socket that p11-kit-client.so connects to.

Each part uses only those above it:

    _protocol/    p11-kit's messages, and PKCS#11's return codes
    _algorithms/  a file for each family: the mechanisms that are served
    _token/       what all clients share: objects, mechanisms and the PIN
    _audit.py     the audit log
    _calls/       PKCS#11's functions, and one client's sessions
    _server/      the socket and its connections
"""
