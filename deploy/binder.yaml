# Rendered from deploy/helm/isolcpuset by `make manifests`.
apiVersion: v1
kind: ConfigMap
metadata: {name: binder, namespace: "isolcpuset"}
data:
  binder.yaml: "{}"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: binder
  namespace: "isolcpuset"
  labels: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: binder}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: binder}
  template:
    metadata:
      labels: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: binder}
      annotations:
        checksum/config: "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"
    spec:
      serviceAccountName: binder
      enableServiceLinks: false
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: binder}
      volumes: [{name: config, configMap: {name: binder}}]
      containers:
        - name: binder
          image: "localhost/isolcpuset:0.2.0"
          imagePullPolicy: IfNotPresent
          command: [isolcpuset, binder, --config=/etc/isolcpuset/binder.yaml, "--listen=:9090"]
          ports: [{name: metrics, containerPort: 9090}]
          resources: {"limits":{"memory":"2Gi"},"requests":{"cpu":"100m","memory":"256Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          startupProbe:
            httpGet: {path: /healthz, port: metrics, scheme: HTTP}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: HTTP}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, scheme: HTTP}
            timeoutSeconds: 10
          securityContext:
            runAsUser: 65534
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: config, mountPath: /etc/isolcpuset, readOnly: true}]
