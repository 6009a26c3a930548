"""Differential privacy at a site: its noise, its budget, and what it lets out."""
