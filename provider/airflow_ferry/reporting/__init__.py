"""What a task tells others of its work: the Ferry tab, asset events and OpenLineage.

Nothing here may fail a load.
"""
