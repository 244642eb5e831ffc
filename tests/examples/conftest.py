from tests.guest.conftest import host, node

__all__ = ["host", "node"]
