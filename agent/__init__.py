"""The node agent: tells the daemon what the binder granted."""
