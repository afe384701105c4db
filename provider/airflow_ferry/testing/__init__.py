"""Tools for testing DAGs and connectors that use Ferry."""
