"""Callers that stop halfway, for a server on loopback."""

import re
import socket
from pathlib import Path


def head(path, length):
    return f"POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n".encode()


def is_closed(port, data, tls=None):
    """Send that and no more. False if the server is still waiting when we give up."""
    link = socket.create_connection(("127.0.0.1", port), timeout=45)
    try:
        link = tls.wrap_socket(link, server_hostname="127.0.0.1") if tls else link
        link.sendall(data)
        while link.recv(4096):
            pass
    except TimeoutError:
        return False
    except OSError:  # a reset
        pass
    finally:
        link.close()
    return True


def peak_mebibytes(child):
    status = Path(f"/proc/{child.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10
