"""Networks, and how one or many of them run."""
