"""Gradient-boosted trees, grown from sums of whole numbers."""
