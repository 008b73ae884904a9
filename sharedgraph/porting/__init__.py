"""The porting kit: records a JS app, replays the trace on its port, and imports its saved threads."""
