"""The keys of our annotations on a pod."""

# Written by the pod's author.
REQUEST_ANNOTATION = "isolcpuset.io/request"
JOIN = "isolcpuset.io/join"
JOIN_CONTAINER = "isolcpuset.io/join-container"
WAKE_LATENCY = "isolcpuset.io/wake-latency-us"
TYPE_ANNOTATION = "isolcpuset.io/config-type"
MAP_ANNOTATION = "isolcpuset.io/config-map"
KEY_ANNOTATION = "isolcpuset.io/config-key"

# Written by the binder.
ALLOCATION_ANNOTATION = "isolcpuset.io/allocation"
GPUS_ANNOTATION = "isolcpuset.io/gpus"
CONFIG_ANNOTATION = "isolcpuset.io/config"
TERM_ANNOTATION = "isolcpuset.io/term"
# On a pod with another schedulerName: its own UID, by which the binder owns up to the allocation.
GRANTED_TO_ANNOTATION = "isolcpuset.io/granted-to"
