"""What both clients share: the channel's settings, and gRPC errors as our own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc

from isolcpuset.errors import Error

# A message may hold the grants of a thousand pods, of up to 64 KiB each.
ALL_GRANTS = ("grpc.max_receive_message_length", 64 << 20)
OPTIONS = (
    ALL_GRANTS,
    # The daemon is local, so it is worth asking again soon after it restarts.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # The daemon knows a caller by its connection, so none may be shared or outlive its client.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.default_authority", "localhost"),
)


class DaemonError(Error):
    """The daemon refused, or did not answer. `code` is the name of the gRPC status code."""

    def __init__(self, message: str, *, code: str, hint: str = "") -> None:
        super().__init__(message, hint=hint)
        self.code = code


@contextmanager
def calling(socket: Path) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        code: str = error.code().name
        message, _, hint = (error.details() or code).partition("; ")
        if code in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
            message = f"no daemon answers on {socket}"
            hint = "`sudo isolcpuset install` starts one"
            hint += f"; in a pod, mount the host path {socket.parent}"
        raise DaemonError(message, code=code, hint=hint) from error
