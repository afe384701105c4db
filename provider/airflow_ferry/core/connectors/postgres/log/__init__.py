"""PostgreSQL's log as a `ChangeLog`, by logical replication. Start at `change_log`."""
