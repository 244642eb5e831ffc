"""Configuration formats: each reads a request from a file, and writes the grant back."""
