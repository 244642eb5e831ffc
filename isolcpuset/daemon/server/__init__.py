"""The daemon's entrances: its sockets, its gRPC services and systemd's notifications."""
