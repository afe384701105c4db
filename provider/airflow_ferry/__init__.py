"""Ferry: fast, exact data movement for Apache Airflow."""
