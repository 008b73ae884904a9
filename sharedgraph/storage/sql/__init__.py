"""The saver and the store that SQLite and Postgres share, and the dialect of each."""
