"""One PostgreSQL database for the logs of all replicas. Only this package needs psycopg."""
