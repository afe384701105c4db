"""Change data capture: PostgreSQL's log, applied to SQL tables exactly once. Start at `capture`."""
