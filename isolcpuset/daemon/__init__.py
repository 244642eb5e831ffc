"""The node daemon: the jail, the grants and the socket."""
