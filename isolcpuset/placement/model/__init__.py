"""Pods, nodes, selectors and settings, as far as placement cares."""
