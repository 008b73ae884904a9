"""The importer: copies the threads and store items that LangGraph.js saved into a saver and a store."""
