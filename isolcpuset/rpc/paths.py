"""Where the daemon listens."""

from pathlib import Path

# Workloads mount this folder, read-only.
PUBLIC_DIR = Path("/run/isolcpuset")
SOCKET = PUBLIC_DIR / "daemon.sock"

# Only the agent mounts this one. It lies beside the public folder, not inside it, because
# root in a container is not stopped by a folder's mode.
PRIVATE_DIR = Path("/run/isolcpuset-private")
ADMIN_SOCKET = PRIVATE_DIR / "admin.sock"
