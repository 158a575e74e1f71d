"""Every attempt of every job, in a database. Only `sql` imports SQLAlchemy."""
