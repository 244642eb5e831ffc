"""The daemon's gRPC protocol and its clients."""
