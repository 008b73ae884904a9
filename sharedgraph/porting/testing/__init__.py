"""Assertions and snapshots for a user's own tests."""
