"""The real worker, manager and store over a stand-in kernel, which nothing here really writes."""

import asyncio
import itertools
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from isolcpuset.daemon.enforce import dropins, sweep, tuning
from isolcpuset.daemon.enforce.cpusets.base import Cpusets
from isolcpuset.daemon.enforce.reconciler import Reconciler
from isolcpuset.daemon.enforce.steps import Write
from isolcpuset.daemon.manager import controllers
from isolcpuset.daemon.manager.manager import Manager
from isolcpuset.daemon.server import service
from isolcpuset.daemon.server.worker import THOROUGH_EVERY, Worker
from isolcpuset.daemon.state.checkpoint import Checkpoint, Store, Undo
from isolcpuset.daemon.state.config import Config
from isolcpuset.daemon.state.pools import CpuPools
from isolcpuset.rpc import daemon_pb2 as pb
from tests.daemon.state.test_ledger import POOLS


@dataclass(frozen=True, eq=True)
class Scripted(Write):
    """A write that is only noted, and that fails if `kernel.errors` has its path."""

    kernel: "Kernel" = None

    def apply(self, systemd):
        self.kernel.written.append(self.path)
        if code := self.kernel.errors.get(self.path):
            raise OSError(code, f"errno {code}")
        for drifted in (self.kernel.cpusets, self.kernel.masks):
            drifted.pop(self.path, None)


class Kernel(Cpusets):
    """`cpusets` and `masks` are the files that have drifted, each with what it was."""

    mode = "stand-in"

    def __init__(self, folder):
        self.folder = folder
        self.cpusets, self.masks, self.errors, self.written = {}, {}, {}, []

    def steps(self, drifted):
        return [Scripted(path, "1", was, self) for path, was in drifted.items()]

    def plan(self, pools, attachments, parents):
        return self.steps(self.cpusets)

    def leaf(self, attachment):
        return self.folder / "leaf"

    plan_removal = refuge = survey = None


class Node:
    def __init__(self, folder: Path, monkeypatch):
        self.kernel, self.store = Kernel(folder), Store(folder)
        monkeypatch.setattr(CpuPools, "refreshed", lambda pools: pools)
        monkeypatch.setattr(dropins, "plan", lambda *_: [])
        monkeypatch.setattr(sweep, "sweep", lambda *_, first: {})
        monkeypatch.setattr(tuning, "plan_masks", lambda _: self.kernel.steps(self.kernel.masks))
        self.start()

    def start(self):
        undo = Undo(isolated=POOLS.isolated, usual_affinity=POOLS.jailed)
        saved = self.store.load(Checkpoint) or Checkpoint(isolated=POOLS.isolated)
        reconciler = Reconciler(self.kernel, self.store, undo, set())
        self.manager = Manager(Config(reconcile_seconds=0), POOLS, saved, reconciler)
        controllers.start(self.manager)

    def set_grants(self, *pods):
        async def call():
            request = pb.SetGrantsRequest(pods=pods)
            return await service.Admin(Worker(self.manager)).SetGrants(request, SimpleNamespace())

        return asyncio.run(call())

    def run(self, checks, listen=lambda: None):
        """The status after the worker's loop has made this many more checks."""

        async def loop():
            worker, rounds = Worker(self.manager), itertools.count()

            def before_each():
                if next(rounds) == checks * THOROUGH_EVERY:
                    raise asyncio.CancelledError
                listen()

            await asyncio.wait([task := asyncio.create_task(worker.reconcile_forever(before_each))])
            assert task.cancelled(), task.exception()
            return worker.status

        return asyncio.run(loop())
