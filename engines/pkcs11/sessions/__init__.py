"""Reaching a token: the module, its sessions, the login, and recovery.

Locks are taken in the order below. No application code, such as a PIN callback, runs inside the
last three: `Token.objects_lock`, the token's connecting lock, `Module.connecting`,
`Module.membership`, a session from a pool, `Module.lock`.
"""
