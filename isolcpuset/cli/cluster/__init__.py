"""Commands that run against a cluster, or a dump of one, and their rendering."""
