"""Tools, the node that runs them, and the agent loop."""
