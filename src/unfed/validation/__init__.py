"""`unfed evaluate`: what a validator needs to know of a model, from the sites' sums."""
