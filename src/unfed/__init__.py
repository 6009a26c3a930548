"""Federated learning that you can take back."""
