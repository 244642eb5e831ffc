"""Placement without a cluster."""
