"""The Ferry tab in Airflow's UI."""
