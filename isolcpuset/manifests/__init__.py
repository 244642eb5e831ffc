"""Kubernetes documents to and from the placement types."""
