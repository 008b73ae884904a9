"""The shared-state guide of LangGraph.js 0.2.5, and what real JS did with it."""
