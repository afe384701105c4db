"""Ferry beside ingestr, dlt, Sling, GenericTransfer and psql. `make bench` runs it."""
