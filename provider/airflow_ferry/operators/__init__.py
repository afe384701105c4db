"""Ferry's Airflow operators."""
