# Rendered from deploy/helm/isolcpuset by `make manifests`.
# Pods with a request are refused while no replica answers.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: webhook, namespace: "isolcpuset"}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: webhook}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: webhook, namespace: "isolcpuset"}
data:
  volcano-admission.conf: "resourceGroups: []"
---
apiVersion: v1
kind: Service
metadata: {name: webhook, namespace: "isolcpuset"}
spec:
  selector: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: webhook}
  ports: [{port: 443, targetPort: https}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: webhook
  namespace: "isolcpuset"
  labels: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: webhook}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: webhook}
  template:
    metadata:
      labels: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: webhook}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: isolcpuset, app.kubernetes.io/component: webhook}
      volumes:
        - {name: config, configMap: {name: webhook}}
        - {name: binder, configMap: {name: binder}}
        - {name: tls, secret: {secretName: "webhook-tls"}}
      containers:
        - name: webhook
          image: "localhost/isolcpuset:0.2.0"
          imagePullPolicy: IfNotPresent
          command:
            - isolcpuset
            - webhook
            - --listen=:8443
            - --config=/etc/isolcpuset/volcano-admission.conf
            - --binder-config=/etc/binder/binder.yaml
            - --tls-cert=/etc/tls/tls.crt
            - --tls-key=/etc/tls/tls.key
          ports: [{name: https, containerPort: 8443}]
          resources: {"limits":{"memory":"512Mi"},"requests":{"cpu":"20m","memory":"96Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          # It answers until the Service has dropped it.
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
          securityContext:
            runAsUser: 65534
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/isolcpuset, readOnly: true}
            - {name: binder, mountPath: /etc/binder, readOnly: true}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
