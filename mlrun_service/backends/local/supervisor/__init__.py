"""The detached process that owns one attempt's replicas, and the files it shares with the service.

Every run waits for it to start, so it runs without site-packages, as a top-level package. Its
modules may import only the standard library and, relatively, each other.
"""
