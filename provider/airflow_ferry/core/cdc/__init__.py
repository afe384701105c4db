"""Change data capture: a log, applied to a store exactly once. Start at `capture`."""
