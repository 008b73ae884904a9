"""A compiled graph, its config, and the rules that say what is due next. Nothing here does I/O."""
