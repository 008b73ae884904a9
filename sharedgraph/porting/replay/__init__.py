"""Replay: runs a port on the inputs of a trace, and compares what it does with what JS did."""
