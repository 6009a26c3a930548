"""The model in forms that work without unfed."""
