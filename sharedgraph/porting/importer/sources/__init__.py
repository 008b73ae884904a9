"""The places that LangGraph.js keeps its data in. Each is only read."""
