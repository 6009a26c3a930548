"""Closed-form models: sum the sites' statistics, solve, and calibrate."""
