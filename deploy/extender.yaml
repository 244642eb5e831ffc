# Rendered from deploy/helm/isolcpuset by `make manifests`.
apiVersion: v1
kind: ServiceAccount
metadata: {name: extender, namespace: "isolcpuset"}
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
subjects: [{kind: ServiceAccount, name: extender, namespace: "isolcpuset"}]
---
apiVersion: v1
kind: Service
metadata: {name: extender, namespace: "isolcpuset"}
spec:
  selector: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: extender}
  ports: [{port: 80, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: extender
  namespace: "isolcpuset"
  labels: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: extender}
spec:
  # A_BINPACK keeps its history in memory.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: extender}
  template:
    metadata:
      labels: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: extender}
    spec:
      serviceAccountName: extender
      enableServiceLinks: false
      priorityClassName: system-cluster-critical
      containers:
        - name: extender
          image: "localhost/isolcpuset:0.2.0"
          imagePullPolicy: IfNotPresent
          command: [isolcpuset, extender, --watch, "--listen=:8888"]
          ports: [{name: http, containerPort: 8888}]
          resources: {"limits":{"memory":"2Gi"},"requests":{"cpu":"100m","memory":"256Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          startupProbe:
            httpGet: {path: /version, port: http, scheme: HTTP}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /version, port: http, scheme: HTTP}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: HTTP}
            timeoutSeconds: 10
          securityContext:
            runAsUser: 65534
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
