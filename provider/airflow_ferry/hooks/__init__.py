"""Ferry's Airflow hooks."""
