"""Schema, migrations and the only SQL."""
