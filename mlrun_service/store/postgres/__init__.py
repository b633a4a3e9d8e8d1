"""PostgreSQL, for the `postgres` extra. Only the replica that holds the lease writes."""
