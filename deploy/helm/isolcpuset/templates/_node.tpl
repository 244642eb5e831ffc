{{/* What the DaemonSets `node` and `reset` share. */}}

{{/* Takes (list $ VALUE), the value of the label isolcpuset.io/enabled that selects the nodes. */}}
{{- define "isolcpuset.node.spec" -}}
{{- $root := first . -}}
{{- $node := deepCopy $root.Values.node -}}
{{- $_ := set $node "nodeSelector" (merge (dict "isolcpuset.io/enabled" (last .)) ($node.nodeSelector | default dict)) -}}
serviceAccountName: agent
# The token is mounted by hand, so that the privileged container has none.
automountServiceAccountToken: false
# The daemon moves the node's tasks, and the hook reads the node's interfaces.
hostPID: true
hostNetwork: true
{{ include "isolcpuset.scheduling" (list $root $node) }}
volumes:
  - {name: sys, hostPath: {path: /sys, type: Directory}}
  - {name: systemd, hostPath: {path: /run/systemd, type: DirectoryOrCreate}}
  - {name: dbus, hostPath: {path: /run/dbus, type: DirectoryOrCreate}}
  - {name: public, hostPath: {path: /run/isolcpuset, type: DirectoryOrCreate}}
  - {name: private, hostPath: {path: /run/isolcpuset-private, type: DirectoryOrCreate}}
  - name: token
    projected:
      sources:
        - serviceAccountToken: {path: token}
        - configMap: {name: kube-root-ca.crt}
{{- end }}

{{/* It ends in a list, which the caller may add to. */}}
{{- define "isolcpuset.node.privileged" -}}
securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0, readOnlyRootFilesystem: true}
volumeMounts:
  - {name: sys, mountPath: /sys}
  - {name: systemd, mountPath: /run/systemd}
  - {name: dbus, mountPath: /run/dbus, readOnly: true}
  - {name: public, mountPath: /run/isolcpuset}
  - {name: private, mountPath: /run/isolcpuset-private}
{{- end }}

{{- define "isolcpuset.node.name" -}}
{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
{{- end }}

{{- define "isolcpuset.node.token" -}}
{name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
{{- end }}
