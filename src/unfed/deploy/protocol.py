"""What the two ends of a job agree on."""

TOPIC = "unfed"
HOLD_SECONDS = 1.0
"""How long a site keeps a request open for its reply. After that it says that it is busy, and is asked again."""
SMALL_BYTES = 2**20
"""A larger reply waits at its site until the server has room for it."""
LEASE = "lease"
"""A file in the command's spool folder. Its jobs end when the command no longer holds a lock on it."""
