"""An asynchronous, raw-JSON client for the API server."""
