"""Reaching a token. Each of these classes uses the next:

- A `Client` is one engine's access. It runs a call on a borrowed session, and retries it.
- A `Token` is shared by the process's engines. It logs in, and reconnects after a loss.
- A `Connection` has the sessions and the object handles of one login.
- A `Module` is a loaded library, which is restarted when nothing else helps.

Locks are taken in the order below. No application code, such as a PIN callback, runs inside the
last three: `Token.objects_lock`, the token's connecting lock, `Module.connecting`,
`Module.membership`, a session from a pool, `Module.lock`.
"""
