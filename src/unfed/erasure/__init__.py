"""Requests to erase or redefine, from the choice of a method to the purge."""
