"""Changes to a host that outlast the daemon: the systemd unit and its settings."""
