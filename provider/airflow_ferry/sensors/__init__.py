"""Ferry's Airflow sensors."""
