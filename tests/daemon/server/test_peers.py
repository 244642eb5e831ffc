"""Which process a connection is tied to."""

import errno
import os
import socket

import pytest

from isolcpuset.daemon.manager import callers


class WithoutPidfd(socket.socket):
    code = 0

    def getsockopt(self, level, option, *size):
        if option == callers._SO_PEERPIDFD:
            raise OSError(self.code, os.strerror(self.code))
        return super().getsockopt(level, option, *size)


@pytest.fixture
def connection():
    ours, theirs = socket.socketpair()
    with theirs, WithoutPidfd(fileno=ours.detach()) as connection:
        yield connection


def test_an_older_kernel_is_asked_by_pid(connection):
    connection.code = errno.ENOPROTOOPT
    peer = callers.accept(connection)
    peer.check_alive()
    os.close(peer.pidfd)
    assert peer.pid == os.getpid()


@pytest.mark.parametrize("code", [errno.EINVAL, errno.ESRCH])
def test_a_reaped_peer_is_not_taken_for_the_heir_to_its_pid(connection, code):
    connection.code = code
    with pytest.raises(OSError, match=os.strerror(code)):
        callers.accept(connection)
