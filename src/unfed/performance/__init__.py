"""A validator's figures with their intervals, from sums over rows. Each class stands against the rest."""
