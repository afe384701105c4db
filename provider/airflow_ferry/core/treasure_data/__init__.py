"""Treasure Data (TD): its REST API, waiting for it, and doing each piece of work once."""
