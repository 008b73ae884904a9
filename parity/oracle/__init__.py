"""Generated graphs, run on real LangGraph.js and replayed in Python."""
