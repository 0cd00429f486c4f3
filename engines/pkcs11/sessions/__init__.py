"""Reaching a token: the module, its sessions, the login, and recovery.

Locks are taken in this order, and no application code, such as a PIN callback, runs inside the last
three: the process lock on the token's objects, the token's connecting lock, the process lock on
connecting, the module's membership, a session from a pool, the module's lock.
"""
