"""The limits that keep one client from starving the others."""

CLIENTS = 512
SPARE_DESCRIPTORS = 32
SESSIONS_PER_CLIENT = 256
MESSAGE_BYTES = 1 << 20
TEMPLATE_ATTRIBUTES = 128
OAEP_LABEL_BYTES = 4096
SESSION_KEYS_PER_CLIENT = 256
SESSION_KEY_BYTES = 8192

CONCURRENT_CALLS_PER_CLIENT = 64
CONCURRENT_CALLS = 256

MESSAGE_SECONDS = 10.0
"""How long a client may take to finish sending a request, or to read more of a reply."""
DRAIN_SECONDS = 5.0
CLOSE_SECONDS = 5.0
WRONG_PIN_SECONDS = 1.0
LOGIN_QUEUE_SECONDS = 10.0

CHAIN_SECONDS = 600.0
"""How often chains are read even if nothing has changed, since a renewal may have become valid."""
REFRESH_INTERVAL_SECONDS = 10.0
REFRESH_WAIT_SECONDS = 2.0
REFRESH_SHARE, REFRESH_BURST_SECONDS = 0.1, 3.0
"""After a first burst of this length, listing the engine's keys may take this share of the time."""
