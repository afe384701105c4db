"""The store that SQL connectors share: a dialect, a database, a writer, and strategies as SQL."""
