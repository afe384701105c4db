"""What Delta Lake and Iceberg share: all but their schemas' spelling and their commits."""
