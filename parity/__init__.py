"""Evidence that sharedgraph runs graphs as LangGraph.js does. README.md describes it."""
