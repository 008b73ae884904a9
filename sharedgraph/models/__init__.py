"""Chat models: the interface, a scripted one, and adapters for providers."""
