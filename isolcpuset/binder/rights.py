"""All that the binder may do. deploy/rbac.yaml grants exactly this."""

from isolcpuset.kube.rights import Right

_WATCHED = (
    ("nodes", ""),
    ("pods", ""),
    ("namespaces", ""),
    ("persistentvolumeclaims", ""),
    ("persistentvolumes", ""),
    ("poddisruptionbudgets", "policy"),
)

RIGHTS = (
    *(Right(verb, resource, group) for resource, group in _WATCHED for verb in ("list", "watch")),
    Right("get", "pods"),
    Right("get", "configmaps"),
    Right("create", "pods/binding"),
    Right("create", "pods/eviction"),
    Right("patch", "pods/status"),
    Right("create", "events"),
    Right("patch", "events"),
)


def lease_rights(namespace: str, name: str) -> tuple[Right, ...]:
    """RBAC cannot hold `create` to a name, which is not known when the call is authorised."""
    leases = "leases", "coordination.k8s.io"
    return (
        Right("create", *leases, namespace=namespace),
        Right("get", *leases, namespace=namespace, name=name),
        Right("update", *leases, namespace=namespace, name=name),
    )
