"""What one client may cost the others."""

CLIENTS = 512
SESSIONS_PER_CLIENT = 256
MESSAGE_BYTES = 1 << 20
TEMPLATE_ATTRIBUTES = 128
OAEP_LABEL_BYTES = 4096

OVERLAPPED_CALLS_PER_CLIENT = 64
OVERLAPPED_CALLS = 256

MESSAGE_SECONDS = 10.0
"""To finish sending a request once it is begun, and to take a reply. Checked as often."""
DRAIN_SECONDS = 5.0
WRONG_PIN_SECONDS = 1.0
LOGIN_QUEUE_SECONDS = 10.0
