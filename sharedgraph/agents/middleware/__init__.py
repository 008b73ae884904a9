"""Code that runs before, after and around an agent's model and tools."""
