"""A site's side of masked sums."""
