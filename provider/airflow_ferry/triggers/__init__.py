"""Ferry's Airflow triggers."""
