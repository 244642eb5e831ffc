"""The reasons of our events, each with who sends it."""

#: Binder: the pod is bound.
SCHEDULED = "Scheduled"
#: Binder: a pod that another scheduler bound has its hardware.
ALLOCATED = "Allocated"
#: Binder: why no node fits, which field is malformed, or why the Binding failed.
FAILED_SCHEDULING = "FailedScheduling"
#: Binder: a node is chosen, and the pod's claims are being bound.
WAITING_FOR_VOLUMES = "WaitingForVolumes"
#: Binder: a provisioner refused that node.
PROVISIONING_REFUSED = "ProvisioningRefused"
#: Binder: a key under `isolcpuset.io/` means nothing, on a pod of any scheduler.
UNKNOWN_KEY = "UnknownKey"
#: Binder: the pod was evicted for one of higher priority.
PREEMPTED = "Preempted"
#: Binder: the pod was evicted, as the rest of its gang could not be bound.
GANG_RELEASED = "GangReleased"
#: Binder: that eviction failed.
GANG_NOT_RELEASED = "GangNotReleased"
#: Binder: a device plugin on the node may hand out the pod's GPUs again.
DEVICE_PLUGIN_CONFLICT = "DevicePluginConflict"
#: Binder: the pod holds hardware that is out of service, and keeps it.
HARDWARE_WITHDRAWN = "HardwareWithdrawn"
#: Binder, on a Node: it holds what `defrag` has planned there.
HARDWARE_HELD = "HardwareHeld"
#: Binder, on a Node: its withdrawal cannot be read, so it takes no new pod.
INVALID_WITHDRAWAL = "InvalidWithdrawal"
#: Binder, agent: the node no longer offers what the pod holds, or the link of an interface that was
#: moved into it is down. Nobody sees the link of a whole NIC under vfio or Multus.
HARDWARE_LOST = "HardwareLost"
#: Binder, agent: a Node's `held` cannot be read; or a joining annotation, and the grant holds
#: without it.
INVALID_ANNOTATION = "InvalidAnnotation"
#: Agent: the allocation is unreadable, too large or not the binder's. An earlier grant stays.
INVALID_ALLOCATION = "InvalidAllocation"
#: Agent: anything else keeps it from reading the pod. An earlier grant stays.
UNREADABLE_POD = "UnreadablePod"
#: Agent: another pod holds one of its CPUs or devices, or the daemon's other reason.
GRANT_REFUSED = "GrantRefused"
#: Agent: the pod has run for 30 s, and no process has ever been on a group's CPUs.
GRANT_UNUSED = "GrantUnused"
#: Agent: a container started without its hardware. Restart it for a whole handover.
HANDOVER_MISSED = "HandoverMissed"
#: Agent: its container cannot be moved for `join: auto`. The daemon keeps trying.
JOIN_FAILED = "JoinFailed"
#: Agent: device interrupts or other tasks take more of a CPU than the settings allow. Ticks and
#: IPIs do not count, since a program causes its own.
CPU_DISTURBED = "CPUDisturbed"
#: Agent: the kernel stops its spinning threads.
REALTIME_THROTTLED = "RealtimeThrottled"
#: Agent: nothing keeps its spinning threads from hanging the node.
REALTIME_UNGUARDED = "RealtimeUnguarded"
#: Agent: a fault of the node affects its CPUs. Another tenant's task is not named.
ISOLATION_BROKEN = "IsolationBroken"
#: Agent: that is over.
ISOLATION_RESTORED = "IsolationRestored"
