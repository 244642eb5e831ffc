# Rendered from deploy/helm/isolcpuset by `make manifests`.
apiVersion: v1
kind: ConfigMap
metadata: {name: daemon, namespace: "isolcpuset"}
data:
  config.yaml: "{}"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node
  namespace: "isolcpuset"
  labels: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: node}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: node}
  # No surge: one daemon owns a node, and workloads stay isolated while none runs.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: node}
      annotations:
        kubectl.kubernetes.io/default-container: daemon
        checksum/config: "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"
    spec:
      serviceAccountName: agent
      # The token is mounted by hand, so that the privileged container has none.
      automountServiceAccountToken: false
      # The daemon moves the node's tasks, and the hook reads the node's interfaces.
      hostPID: true
      hostNetwork: true
      enableServiceLinks: false
      nodeSelector:
        isolcpuset.io/enabled: "true"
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
        - {name: config, configMap: {name: daemon}}
        # For `jitter`, which an operator may run in the daemon's container.
        - {name: tmp, emptyDir: {}}
        - {name: device-plugins, hostPath: {path: "/var/lib/kubelet/device-plugins", type: DirectoryOrCreate}}
        # The folder, since the runtime makes its socket anew at every start.
        - {name: nri, hostPath: {path: "/run/nri", type: DirectoryOrCreate}}
      containers:
        - name: daemon
          image: "localhost/isolcpuset:0.2.0"
          imagePullPolicy: IfNotPresent
          command: [isolcpuset, daemon, --defer-to-unit]
          resources: {"requests":{"cpu":"50m","memory":"96Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          # Patient, because the kernel holds a join until it has migrated the caller's memory.
          livenessProbe:
            exec: {command: [isolcpuset, status]}
            initialDelaySeconds: 60
            periodSeconds: 60
            timeoutSeconds: 45
            failureThreshold: 7
          securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: sys, mountPath: /sys}
            - {name: systemd, mountPath: /run/systemd}
            - {name: dbus, mountPath: /run/dbus, readOnly: true}
            - {name: public, mountPath: /run/isolcpuset}
            - {name: private, mountPath: /run/isolcpuset-private}
            - {name: config, mountPath: /etc/isolcpuset, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: nri, mountPath: "/run/nri", readOnly: true}

        - name: agent
          image: "localhost/isolcpuset:0.2.0"
          imagePullPolicy: IfNotPresent
          command:
            - isolcpuset-agent
            - --listen
            - "127.0.0.1:9846"
            - "--gpu-resource=isolcpuset.io/gpu"
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          ports: [{name: metrics, containerPort: 9846}]
          resources: {"limits":{"memory":"512Mi"},"requests":{"cpu":"10m","memory":"128Mi"}}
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
          securityContext:
            runAsUser: 0
            runAsNonRoot: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            - {name: public, mountPath: /run/isolcpuset, readOnly: true}
            - {name: private, mountPath: /run/isolcpuset-private, readOnly: true}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}

        - name: hook
          image: "localhost/isolcpuset:0.2.0"
          imagePullPolicy: IfNotPresent
          command:
            - isolcpuset-nfd-hook
            - --watch
            - --after-daemon
            - --label-node=$(NODE_NAME)
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: "NVIDIA_DRIVER_CAPABILITIES", value: "utility"}
            - {name: "NVIDIA_VISIBLE_DEVICES", value: "all"}
          resources: {"limits":{"memory":"512Mi"},"requests":{"cpu":"10m","memory":"128Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          # Only root reads a NIC's VPD, which marks the ports that manage an NVLink fabric.
          securityContext:
            runAsUser: 0
            runAsNonRoot: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: public, mountPath: /run/isolcpuset, readOnly: true}
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
