"""Federated learning that you can take back."""

from unfed.errors import InputError, RefusedError, StoppedError, UnfedError
from unfed.project import Project

__all__ = ["InputError", "Project", "RefusedError", "StoppedError", "UnfedError"]
