"""Backends start and observe replicas. They hold no policy."""
