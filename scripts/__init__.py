"""What `make demo` and `make ui` run."""
