{{- if .Values.extender.enabled -}}
{{- $extender := .Values.extender -}}
apiVersion: v1
kind: ServiceAccount
metadata: {name: extender, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: isolcpuset-extender}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: isolcpuset-extender}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: isolcpuset-extender}
subjects: [{kind: ServiceAccount, name: extender, namespace: {{ .Release.Namespace | quote }}}]
---
apiVersion: v1
kind: Service
metadata: {name: extender, namespace: {{ .Release.Namespace | quote }}}
spec:
  {{- with $extender.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector: {{ include "isolcpuset.labels" "extender" }}
  ports: [{port: 80, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: extender
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "isolcpuset.labels" "extender" }}
spec:
  # A_BINPACK keeps its history in memory.
  replicas: 1
  selector:
    matchLabels: {{ include "isolcpuset.labels" "extender" }}
  template:
    metadata:
      labels: {{ include "isolcpuset.labels" "extender" }}
      {{- with $extender.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: extender
      {{- include "isolcpuset.scheduling" (list . $extender) | nindent 6 }}
      containers:
        - name: extender
          {{- include "isolcpuset.image" . | nindent 10 }}
          command: [isolcpuset, extender, --watch, "--listen=:8888"]
          {{- with $extender.env }}
          env: {{- include "isolcpuset.env" . | trim | nindent 12 }}
          {{- end }}
          ports: [{name: http, containerPort: 8888}]
          resources: {{ toJson $extender.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "isolcpuset.probes" (list "http" "HTTP" "/version") | nindent 10 }}
          {{- include "isolcpuset.unprivileged" (list 65534) | nindent 10 }}
{{- end }}
