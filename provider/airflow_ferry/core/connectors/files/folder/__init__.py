"""A folder of files as a destination, divided as Hive does it."""
