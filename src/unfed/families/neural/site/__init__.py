"""What a site works out for a network. Importing these modules registers their handlers."""

from unfed.families.neural.site import activations, encoded, gradients, head, moments, private_sgd, updates  # noqa: F401
