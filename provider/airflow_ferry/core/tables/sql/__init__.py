"""Loads into SQL databases, written once for all of them. A connector subclasses `Database`."""
