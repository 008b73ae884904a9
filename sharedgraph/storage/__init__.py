"""Savers keep threads, and stores keep what outlives a thread."""
