"""The database schema, and one module of queries for each group of tables."""
