"""The service: launches runs and keeps their records."""
