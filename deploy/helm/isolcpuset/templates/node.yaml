{{- include "isolcpuset.pools.check" . -}}
{{- $hook := .Values.hook -}}
{{- $earlier := list -}}
{{- /* The DaemonSet `node` is a last, nameless pool, which takes the nodes that are left. */ -}}
{{- range $pool := append (.Values.pools | default list) dict -}}
{{- with $ -}}
{{- $suffix := ternary "" (print "-" $pool.name) (empty $pool) -}}
{{- $labels := include "isolcpuset.pools.labels" $pool -}}
{{- $node := include "isolcpuset.pools.node" (list . $pool) | fromJson -}}
{{- $config := include "isolcpuset.pools.config" (list . $pool) -}}
{{- $nri := include "isolcpuset.node.nriFolder" (fromJson $config) -}}
{{- if $earlier }}
---
{{ end -}}
apiVersion: v1
kind: ConfigMap
metadata: {name: daemon{{ $suffix }}, namespace: {{ .Release.Namespace | quote }}}
data:
  config.yaml: {{ quote $config }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node{{ $suffix }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ $labels }}
spec:
  selector:
    matchLabels: {{ $labels }}
  # No surge: one daemon owns a node, and workloads stay isolated while none runs.
  updateStrategy:
    rollingUpdate: {maxUnavailable: {{ .Values.node.maxUnavailable }}}
  template:
    metadata:
      labels: {{ $labels }}
      annotations:
        kubectl.kubernetes.io/default-container: daemon
        checksum/config: {{ sha256sum $config | quote }}
        {{- with .Values.node.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- with include "isolcpuset.pools.terms" (list $pool $node.nodeSelector $earlier) | fromJsonArray }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range . }}
              - {{ toJson . }}
              {{- end }}
      {{- end }}
      {{- include "isolcpuset.node.spec" (list . $node "true") | nindent 6 }}
        - {name: config, configMap: {name: daemon{{ $suffix }}}}
        # For `jitter`, which an operator may run in the daemon's container.
        - {name: tmp, emptyDir: {}}
        - {name: device-plugins, hostPath: {path: {{ .Values.agent.devicePluginsDir | default "/var/lib/kubelet/device-plugins" | quote }}, type: DirectoryOrCreate}}
        {{- with $nri }}
        # The folder, since the runtime makes its socket anew at every start.
        - {name: nri, hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- if eq $hook.publish "featuresDir" }}
        - {name: features, hostPath: {path: {{ quote $hook.featuresDir }}, type: DirectoryOrCreate}}
        {{- end }}
      containers:
        - name: daemon
          {{- include "isolcpuset.image" . | nindent 10 }}
          command: [isolcpuset, daemon, --defer-to-unit]
          resources: {{ toJson .Values.daemon.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          # Patient, because the kernel holds a join until it has migrated the caller's memory.
          livenessProbe:
            exec: {command: [isolcpuset, status]}
            initialDelaySeconds: 60
            periodSeconds: 60
            timeoutSeconds: 45
            failureThreshold: 7
          {{- include "isolcpuset.node.privileged" . | nindent 10 }}
            - {name: config, mountPath: /etc/isolcpuset, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- with $nri }}
            - {name: nri, mountPath: {{ quote . }}, readOnly: true}
            {{- end }}

        - name: agent
          {{- include "isolcpuset.image" . | nindent 10 }}
          command:
            - isolcpuset-agent
            - --listen
            - "{{ .Values.agent.address }}:{{ .Values.agent.port }}"
            - {{ print "--gpu-resource=" (include "isolcpuset.gpuResource" .) | quote }}
            {{- if .Values.agent.nodeResourceTopology }}
            - --node-resource-topology
            {{- end }}
          env:
            - {{ include "isolcpuset.node.name" . }}
          ports: [{name: metrics, containerPort: {{ .Values.agent.port }}}]
          resources: {{ toJson .Values.agent.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          startupProbe:
            httpGet: {host: 127.0.0.1, port: metrics, path: /healthz}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: metrics, path: /healthz}
            periodSeconds: 30
            timeoutSeconds: 10
          # Ready once the daemon has this node's grants, which holds back a rollout that fails.
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: metrics, path: /readyz}
            timeoutSeconds: 10
          # Root owns the private folder.
          {{- include "isolcpuset.unprivileged" (list 0) | nindent 10 }}
          volumeMounts:
            - {{ include "isolcpuset.node.token" . }}
            - {name: public, mountPath: /run/isolcpuset, readOnly: true}
            - {name: private, mountPath: /run/isolcpuset-private, readOnly: true}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}

        - name: hook
          {{- include "isolcpuset.image" . | nindent 10 }}
          command:
            - isolcpuset-nfd-hook
            - --watch
            - --after-daemon
            {{- if eq $hook.publish "node" }}
            - --label-node=$(NODE_NAME)
            {{- else if eq $hook.publish "nodeFeature" }}
            - --node-feature=$(NODE_NAME)
            - {{ print "--namespace=" $hook.nfdNamespace | quote }}
            {{- else }}
            - --features-dir=/features.d
            {{- end }}
            {{- range concat ($hook.extraArgs | default list) ($pool.hookExtraArgs | default list) }}
            - {{ replace "$" "$$" . | quote }}
            {{- end }}
          env:
            - {{ include "isolcpuset.node.name" . }}
            {{- include "isolcpuset.env" $hook.env | trim | nindent 12 }}
          resources: {{ toJson $hook.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          # Only root reads a NIC's VPD, which marks the ports that manage an NVLink fabric.
          {{- include "isolcpuset.unprivileged" (ternary (list 0 "SYS_ADMIN") (list 0) $hook.readAcs) | nindent 10 }}
          volumeMounts:
            - {name: public, mountPath: /run/isolcpuset, readOnly: true}
            {{- if eq $hook.publish "featuresDir" }}
            - {name: features, mountPath: /features.d}
            {{- else }}
            - {{ include "isolcpuset.node.token" . }}
            {{- end }}
{{- $earlier = append $earlier $pool -}}
{{- end -}}
{{- end }}
