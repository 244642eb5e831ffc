"""Our annotations: their keys, a pod's request, and the allocation that answers it."""
