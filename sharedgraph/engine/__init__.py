"""Runs a compiled graph. `docs/architecture.md` follows a run through these modules."""
