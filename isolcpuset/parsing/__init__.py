"""Text to values: YAML and JSON as people save them, their spellings, and quantities."""
