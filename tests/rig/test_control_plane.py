import errno
import socket

import pytest

from rig.control_plane import reserved_port


def test_a_reserved_port_is_kept_between_its_servers():
    with reserved_port() as port:
        socket.create_server(("127.0.0.1", port)).close()
        with socket.socket() as other, pytest.raises(OSError, match=f"Errno {errno.EADDRINUSE}"):
            other.bind(("127.0.0.1", port))
