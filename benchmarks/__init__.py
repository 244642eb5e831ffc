"""Measurements. Each is run as `python -m benchmarks.NAME`, and prints a Markdown table."""
