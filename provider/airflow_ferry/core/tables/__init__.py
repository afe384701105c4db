"""A table load: schema and types, strategies and stored state. `copy.copy_table` runs one."""
