"""The public socket. grpcio hides its peer, so we accept, ask the kernel, and pass bytes on.

Each connection reaches the inner gRPC socket from a name of its own, which `context.peer()`
then shows. This is also where one tenant's flood is kept from starving the others.
"""

import asyncio
import itertools
import os
import re
import secrets
import socket
from contextlib import suppress
from pathlib import Path

from isolcpuset.daemon.manager import callers
from isolcpuset.daemon.manager.callers import Peer
from isolcpuset.daemon.state.errors import Denied
from isolcpuset.serving.ratelimit import TokenBucket
from isolcpuset.serving.tasks import race

#: Connections to the daemon of one pod, container, service or logged-in user.
MAX_CONNECTIONS = 64
#: What each may send in a second.
BYTES_A_SECOND = 32 << 10
#: What each may send at once.
BURST_BYTES = 256 << 10
_CONNECTION_COST = 1 << 10
_BATCH = 64
_CHUNK = 16 << 10


class Tenant(TokenBucket):
    def __init__(self) -> None:
        super().__init__(burst=BURST_BYTES, per_second=BYTES_A_SECOND)
        self.connections = 0
        self.turn = asyncio.Lock()  # one call at a time for the node

    async def pay(self, cost: int) -> None:
        self.spend(cost)
        await asyncio.sleep(self.delay())

    def is_idle(self) -> bool:
        return not self.connections and self._whole_at < self._clock()


class PeerProxy:
    def __init__(self, path: Path, inner: Path) -> None:
        self._path = path
        self._inner = inner
        self._inode = 0
        self._listening: asyncio.Task[None] | None = None
        self._tenants: dict[str, Tenant] = {}
        self._refusing: dict[int, Tenant] = {}  # by pid, for one reconcile period
        self._peers: dict[str, tuple[Peer, Tenant]] = {}
        self._carrying: set[asyncio.Task[None]] = set()

    def listen(self) -> None:
        """Bind the socket, or bind it again if it has been removed or replaced."""
        self._tenants = {name: t for name, t in self._tenants.items() if not t.is_idle()}
        self._refusing.clear()
        with suppress(FileNotFoundError):
            if self._path.lstat().st_ino == self._inode:
                return
        self._path.parent.mkdir(exist_ok=True)
        self._path.parent.chmod(0o755)
        draft = self._path.with_name(f".{secrets.token_hex(8)}")
        listener = socket.socket(socket.AF_UNIX)
        listener.setblocking(False)
        listener.bind(str(draft))
        listener.listen(socket.SOMAXCONN)
        found = os.open(draft, os.O_PATH | os.O_NOFOLLOW)  # a link put in its place is not followed
        try:
            os.chmod(f"/proc/self/fd/{found}", 0o666)
            self._inode = os.fstat(found).st_ino
        finally:
            os.close(found)
        draft.replace(self._path)
        if self._listening:
            self._listening.cancel()
        self._listening = asyncio.create_task(self._accept(listener))

    async def close(self) -> None:
        self._path.unlink(missing_ok=True)
        running = [*self._carrying, *filter(None, [self._listening])]
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)

    def peer(self, address: str) -> tuple[Peer, Tenant]:
        """Who is behind an address that `context.peer()` gave."""
        name = re.search("[0-9a-f]{32}", address)
        if not name or name[0] not in self._peers:
            raise Denied("the caller is unknown", hint=f"connect to {self._path}")
        return self._peers[name[0]]

    async def _accept(self, listener: socket.socket) -> None:
        turns = itertools.count()
        with listener:
            while True:
                try:
                    outer, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:  # out of descriptors
                    await asyncio.sleep(0.1)
                    continue
                self._admit(outer)
                if not next(turns) % _BATCH:  # sock_accept does not yield while more are waiting
                    await asyncio.sleep(0)

    def _admit(self, outer: socket.socket) -> None:
        """Refusing must cost no more than connecting, or a flood would fill the backlog."""
        pid = callers.credentials(outer)[0]
        known = self._refusing.get(pid)
        if known and known.connections >= MAX_CONNECTIONS:
            outer.close()
            return
        try:
            peer = callers.accept(outer)
        except (OSError, Denied):
            outer.close()
            return
        tenant = self._tenants.setdefault(callers.tenant(peer), Tenant())

        def hang_up(task: asyncio.Task[None] | None = None) -> None:
            outer.close()
            os.close(peer.pidfd)
            tenant.connections -= 1
            self._carrying.discard(task)

        tenant.connections += 1
        if tenant.connections > MAX_CONNECTIONS:
            self._refusing[pid] = tenant
            hang_up()
            return
        task = asyncio.create_task(self._carry(outer, peer, tenant))
        self._carrying.add(task)
        task.add_done_callback(hang_up)

    async def _carry(self, outer: socket.socket, peer: Peer, tenant: Tenant) -> None:
        await tenant.pay(_CONNECTION_COST)
        name = secrets.token_hex(16)
        self._peers[name] = peer, tenant
        try:
            with suppress(OSError), socket.socket(socket.AF_UNIX) as inner:
                inner.setblocking(False)
                inner.bind(f"\0isolcpuset-{name}")
                await asyncio.get_running_loop().sock_connect(inner, str(self._inner))
                await race(_pump(outer, inner, tenant), _pump(inner, outer, None))
        finally:
            del self._peers[name]


async def _pump(source: socket.socket, sink: socket.socket, payer: Tenant | None) -> None:
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        while data := await loop.sock_recv(source, _CHUNK):
            await loop.sock_sendall(sink, data)
            if payer:
                await payer.pay(len(data))
