"""Building, compiling, calling and drawing graphs."""
