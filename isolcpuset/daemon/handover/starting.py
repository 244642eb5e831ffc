"""Putting a container on its CPUs: before its first instruction, or late if it was missed."""

import logging
from collections.abc import Iterator, Sequence

from isolcpuset.api.events import HANDOVER_MISSED
from isolcpuset.daemon.enforce.cpusets.base import parent_cgroup
from isolcpuset.daemon.handover import creation
from isolcpuset.daemon.handover.share import Share, expects_handover, share_of
from isolcpuset.daemon.manager import autojoin
from isolcpuset.daemon.manager.health import Finding
from isolcpuset.daemon.manager.manager import Manager
from isolcpuset.daemon.state.errors import Refusal
from isolcpuset.daemon.state.ledger import Grant, Started
from isolcpuset.errors import Error
from isolcpuset.host.owners import owner_of
from isolcpuset.rpc.nri import api_pb2 as nri

log = logging.getLogger(__name__)


def start(manager: Manager, pod: nri.Pod, container: nri.Container) -> int | None:
    """The runtime has made its cgroup and first process, which waits. Returns the pid if it moved.

    A cpuset in the container's spec would be cut down to the jail, with no error.
    """
    manager.ledger.for_container(pod.uid)  # raises, if the grant has gone or is refused
    grant = manager.ledger.grants[pod.uid]
    share = share_of(grant, container.name)
    if not share.is_empty and creation.HANDED not in container.annotations:
        raise Refusal("it was created before the daemon had its grant", hint="a restart mends that")
    pid = _attach(manager, grant, share, container)
    manager.note_start(container.id, Started(pod.uid, container.name))
    manager.handovers["handed"] += not share.is_empty
    return pid


class Missed:
    """Containers that started while the daemon was away, or before it knew that they ask for any.

    Their grants may come later.
    """

    def __init__(self) -> None:
        self._unknown: list[tuple[nri.Pod, nri.Container]] = []
        self._excused = False
        # By sandbox and name. The event loop writes to it, so none waits for the worker.
        self.unannounced: dict[tuple[str, str], tuple[nri.Pod, nri.Container]] = {}

    def forget(self, sandbox: str) -> None:
        for key in [key for key in list(self.unannounced) if key[0] == sandbox]:
            self.unannounced.pop(key, None)

    def synchronize(
        self, manager: Manager, running: Sequence[tuple[nri.Pod, nri.Container]], *, excused: bool
    ) -> None:
        """If `excused`, the node could not hand over until now, as before an upgrade."""
        self._unknown, self._excused = [], excused
        self.unannounced.clear()
        for pod, container in running:
            if pod.uid in manager.ledger.grants or expects_handover(pod.annotations):
                self._unknown.append((pod, container))
                continue
            self.unannounced[pod.id, container.name] = pod, container
            if creation.reaches_for_gpus(manager.config, pod, container):
                name = f"container {container.name} of {pod.namespace}/{pod.name}"
                log.warning("%s started unseen, and may have GPUs by its own variable", name)

    def missed(self, manager: Manager) -> Iterator[Finding]:
        """The controller: give such a container what can still be given, and tell its pod."""
        for key, (pod, container) in list(self.unannounced.items()):
            if (grant := manager.ledger.grants.get(pod.uid)) and self.unannounced.pop(key, None):
                restarted = Started(pod.uid, container.name) in manager.started.values()
                if grant.needs_runtime and not restarted:
                    self._catch_up(manager, grant, pod, container, "before its grant was known")
        for pod, container in list(self._unknown):
            if grant := manager.ledger.grants.get(pod.uid):
                if container.id not in manager.started:
                    self._catch_up(manager, grant, pod, container, "while the daemon was away")
            elif not container.pid or parent_cgroup(container.pid):
                continue
            self._unknown.remove((pod, container))
        for started in manager.started.values():
            if started.missed:
                detail = f"{manager.ledger.grants[started.pod_uid].holder}: {started.missed}"
                yield Finding("pod", detail, pod_uid=started.pod_uid, reason=HANDOVER_MISSED)

    def _catch_up(
        self, manager: Manager, grant: Grant, pod: nri.Pod, container: nri.Container, when: str
    ) -> None:
        share = share_of(grant, container.name)
        promised = not self._excused or any(group.container for group in share.groups)
        created = creation.HANDED in container.annotations
        attached = {owner_of(each.parent).container for each in manager.ledger.attachments}
        in_place = container.id in attached or not any(group.cpus for group in share.groups)
        complaint = ""
        if promised and not share.is_empty and not (created and in_place):
            outcome = "Its CPUs and interfaces are in place now"
            try:
                _attach(manager, grant, share, container)
                creation.deliver_interfaces(manager, grant, pod)
            except Error as error:
                outcome = f"They cannot be put in place now ({error})"
            lacked = "outside its CPUs" if created else "without its hardware and variables"
            complaint = (
                f"container {container.name} started {when}, {lacked}."
                f" {outcome}; restart it for a whole handover"
            )
            manager.handovers["missed"] += 1
        manager.note_start(container.id, Started(pod.uid, container.name, complaint))


def _attach(manager: Manager, grant: Grant, share: Share, container: nri.Container) -> int | None:
    if not any(group.cpus for group in share.groups):
        return None
    pid = container.pid or autojoin.first_processes({container.id}).get(container.id, 0)
    parent = parent_cgroup(pid) or ""
    if owner_of(parent).container != container.id:
        raise Refusal(
            "its process is not in a cgroup of its own",
            hint="it has exited, or its runtime class runs it in a sandbox such as a VM",
        )
    manager.release_unused()  # the container that it replaces may have just ended
    autojoin.join_family(manager, grant, list(share.groups), pid, parent)
    return pid
