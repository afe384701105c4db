"""Empty: Ferry's package is `airflow_ferry`.

Airflow looks for example DAGs under a provider's distribution name, and logs an error without it.
"""
