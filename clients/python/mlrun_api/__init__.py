"""Generated gRPC stubs for the mlrun-service API."""
