"""The binder's I/O: leading, watching the cluster, and writing Bindings and evictions."""
