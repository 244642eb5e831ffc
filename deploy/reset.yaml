# Rendered from deploy/helm/isolcpuset by `make manifests`.
# A pod of this set is Ready once its node is as it was. It waits while a workload holds CPUs.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: reset
  namespace: "isolcpuset"
  labels: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: reset}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: reset}
  template:
    metadata:
      labels: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: reset}
    spec:
      serviceAccountName: agent
      # The token is mounted by hand, so that the privileged container has none.
      automountServiceAccountToken: false
      # The daemon moves the node's tasks, and the hook reads the node's interfaces.
      hostPID: true
      hostNetwork: true
      enableServiceLinks: false
      nodeSelector:
        isolcpuset.io/enabled: "false"
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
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
      initContainers:
        # First, so that the binder sends no more pods.
        - name: leave
          image: "localhost/isolcpuset:0.2.0"
          imagePullPolicy: IfNotPresent
          command: [isolcpuset-agent, --leave]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          resources: {"limits":{"memory":"512Mi"},"requests":{"cpu":"10m","memory":"128Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 65534
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
        - name: reset
          image: "localhost/isolcpuset:0.2.0"
          imagePullPolicy: IfNotPresent
          command: [isolcpuset, reset, --defer-to-unit]
          resources: {"requests":{"cpu":"50m","memory":"96Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: sys, mountPath: /sys}
            - {name: systemd, mountPath: /run/systemd}
            - {name: dbus, mountPath: /run/dbus, readOnly: true}
            - {name: public, mountPath: /run/isolcpuset}
            - {name: private, mountPath: /run/isolcpuset-private}
      containers:
        - name: done
          image: "localhost/isolcpuset:0.2.0"
          imagePullPolicy: IfNotPresent
          command: [sleep, infinity]
          resources: {requests: {cpu: 1m, memory: 8Mi}}
          securityContext:
            runAsUser: 65534
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
