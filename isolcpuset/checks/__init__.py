"""Inspecting a node without changing it: audit, doctor and jitter."""
