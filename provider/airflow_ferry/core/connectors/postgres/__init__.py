"""PostgreSQL, through psycopg 3. The generic connector shares the modules that need no driver."""
