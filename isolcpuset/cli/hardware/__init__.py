"""Commands that describe one machine's hardware, and their rendering."""
