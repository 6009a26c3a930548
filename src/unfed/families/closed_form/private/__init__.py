"""Closed-form models under differential privacy."""
