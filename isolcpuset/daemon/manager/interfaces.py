"""Kernel NICs and VFs: into a pod's network namespace, and back as they were."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from msgspec.structs import replace

from isolcpuset.api.events import HARDWARE_LOST
from isolcpuset.daemon.enforce import netdevs
from isolcpuset.daemon.enforce.netdevs import HOST_NAMESPACE
from isolcpuset.daemon.manager.health import Finding
from isolcpuset.daemon.manager.manager import Manager
from isolcpuset.daemon.state.errors import Refusal
from isolcpuset.daemon.state.netdevs import Link, MovedNic
from isolcpuset.discovery.function import Function, read_function
from isolcpuset.discovery.uplinks import read_uplinks
from isolcpuset.errors import Error
from isolcpuset.host.mounts import HOST, on_host
from isolcpuset.topology.model import is_vfio

log = logging.getLogger(__name__)

_FROM_MULTUS = re.compile(r"isol[0-9]+")


def move_in(
    manager: Manager, functions: Sequence[Function], *, pod_uid: str, sandbox: str, namespace: str
) -> dict[str, str]:
    """All or none. Returns each one's name in the pod, where a CNI plugin may have put it."""
    for function in functions:
        if (moved := manager.nics.get(function.address)) and moved.sandbox != sandbox:
            if moved.pod_uid == pod_uid or moved.pod_uid not in manager.ledger.grants:
                _give_back(manager, moved)
            if function.address in manager.nics:
                raise Refusal(
                    f"NIC {function.address} is still in the network namespace of an earlier pod",
                    hint="it returns when the last process there has ended",
                )
    present = netdevs.links(on_host(namespace))
    names: dict[str, str] = {}
    wanted: list[MovedNic] = []
    for each in functions:
        earlier = manager.nics.get(each.address)
        function = (_function(earlier) if earlier else read_function(HOST, each.address)) or each
        if not function.netdev or any(link.parentdev in function.parents for link in present):
            if name := _name_among(present, function, earlier):
                names[function.address] = name
            elif not function.infiniband:
                raise Refusal(
                    f"NIC {function.address} has no interface, on the node or in the pod",
                    hint="look for it in other network namespaces, with `lsns -t net`",
                )
            continue
        link = netdevs.describe(HOST_NAMESPACE, function.netdev)
        _check_unused(link)
        taken = {other.name for other in present} | set(names.values())
        candidates = (f"isol{n - 1}" if n else link.name for n in count())
        names[function.address] = name = next(one for one in candidates if one not in taken)
        link = earlier.link if earlier else link  # it has come back, and is not yet restored
        moved = MovedNic(function.address, pod_uid, sandbox, namespace, name, link)
        wanted.append(replace(moved, others=function.others))
    if wanted:
        _move_all(manager, wanted)
    return names


def give_back(manager: Manager, sandbox: str) -> None:
    for moved in [each for each in manager.nics.values() if each.sandbox == sandbox]:
        _give_back(manager, moved)


def interfaces(manager: Manager) -> Iterator[Finding]:
    """Bring back those whose pod or sandbox is gone, and those that a killed daemon was moving."""
    for moved in list(manager.nics.values()):
        granted = moved.pod_uid in manager.ledger.grants
        if not (moved.arrived and granted and on_host(moved.namespace).exists()):
            try:
                _give_back(manager, moved)
            except Error as error:
                yield Finding("pod", f"cannot bring NIC {moved.function} back: {error}")


def carriers(manager: Manager) -> Iterator[Finding]:
    """The labels cannot show the link of an interface that has left the node's namespace."""
    for sandbox in {moved.namespace for moved in manager.nics.values() if moved.arrived}:
        try:
            present = netdevs.links(on_host(sandbox))
        except Error:  # the sandbox has just gone
            continue
        for moved in manager.nics.values():
            flags = next((link.flags for link in present if link.name == moved.name), ())
            if moved.namespace == sandbox and "NO-CARRIER" in flags:
                detail = f"the link of NIC {moved.function} ({moved.name}) is down"
                yield Finding("pod", detail, pod_uid=moved.pod_uid, reason=HARDWARE_LOST)


def restore(moved: MovedNic) -> bool:
    """False while it is in a namespace that has lost its path, from which the kernel returns it."""
    function = _function(moved)
    if function and function.driver and not is_vfio(function.driver) and not function.netdev:
        namespace = on_host(moved.namespace)
        present = netdevs.links(namespace) if namespace.exists() else []
        if not (name := _name_among(present, function, moved)):
            return False
        # Both of its names may be in use on the host.
        taken = {link.name for link in netdevs.links(HOST_NAMESPACE)}
        free = moved.link.name if moved.link.name not in taken else "isol%d"
        netdevs.move(namespace, name, HOST_NAMESPACE, free)
        function = _function(moved)
    if function and function.netdev:
        for problem in netdevs.restore(function.netdev, moved.link):
            log.warning("%s is not quite as it was: %s", moved.link.name, problem)
        log.info("%s (%s) is back on the node", moved.link.name, moved.function)
    else:
        log.warning("%s (%s) has no interface any more", moved.link.name, moved.function)
    return True


def _function(moved: MovedNic) -> Function | None:
    return read_function(HOST, moved.function, besides=moved.others)


def _give_back(manager: Manager, moved: MovedNic) -> None:
    if moved.arrived:  # so that a daemon that is killed halfway leaves it to the next
        manager.set_nics(manager.nics | {moved.function: replace(moved, arrived=False)})
    if restore(moved):
        manager.set_nics({key: nic for key, nic in manager.nics.items() if key != moved.function})


def _move_all(manager: Manager, wanted: Sequence[MovedNic]) -> None:
    manager.set_nics(manager.nics | {moved.function: moved for moved in wanted})
    try:
        for moved in wanted:
            function, namespace = _function(moved), on_host(moved.namespace)
            name = function.netdev if function and function.netdev else moved.link.name
            netdevs.move(HOST_NAMESPACE, name, namespace, moved.name)
            netdevs.start(namespace, moved.name, moved.link)
    except Error as error:
        for each in wanted:
            _give_back(manager, each)
        message = f"cannot move {moved.link.name} into the pod: {error.message}"
        raise Refusal(message, hint=error.hint or "its NICs are back on the node") from error
    manager.set_nics(manager.nics | {m.function: replace(m, arrived=True) for m in wanted})


def _check_unused(link: Link) -> None:
    """The labels withhold such a NIC, but may be older than this."""
    hops = {hop.dev for route in link.routes for hop in route.nexthops} - {link.name}
    has_default = any(route.dst == "default" and not route.table for route in link.routes)
    if link.master:
        use = f"is a member of {link.master}"
    elif has_default and link.name in read_uplinks(HOST).primary:
        use = "carries its default route"
    elif hops:
        use = f"shares a route with {min(hops)}"
    else:
        return
    hint = "free it, or withhold it with the hook's --exclude-nic; then create the pod again"
    raise Refusal(f"the node uses {link.name}, which {use}", hint=hint)


def _name_among(links: Iterable[Link], function: Function, moved: MovedNic | None) -> str | None:
    """Before Linux 5.14 a link does not name its device, and its own name has to do."""

    def is_it(link: Link) -> bool:
        if link.parentdev:
            return link.parentdev in function.parents
        return link.name == moved.name if moved else bool(_FROM_MULTUS.fullmatch(link.name))

    found = sorted(filter(is_it, links), key=lambda link: (not link.parentdev, len(link.name)))
    return found[0].name if found else None
