{{- if eq .Values.hook.publish "nodeFeature" -}}
# Only for the hook's --node-feature. The namespace is the one that NFD runs in.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: isolcpuset-agent, namespace: {{ .Values.hook.nfdNamespace | quote }}}
rules:
  - apiGroups: [nfd.k8s-sigs.io]
    resources: [nodefeatures]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: isolcpuset-agent, namespace: {{ .Values.hook.nfdNamespace | quote }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: isolcpuset-agent}
subjects: [{kind: ServiceAccount, name: agent, namespace: {{ .Release.Namespace | quote }}}]
{{- end }}
