"""Everything that works without Airflow."""
