"""The recorder: JS that is preloaded into an app and writes a trace, and the Python that starts it."""
