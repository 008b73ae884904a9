"""Waiting, threads and streams, written once for sync and async code. Nothing here knows of graphs."""
