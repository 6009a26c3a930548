"""Tests of an erasure, and the verdicts that they allow."""
