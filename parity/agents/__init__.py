"""The oracle for agents: scenarios that are recorded on real JS, and run again in Python."""
