# Three teams on 16 GPU servers and 8 packet servers. docs/tasks/fleet.md asks its questions of them.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: trainer, namespace: research}
spec:
  replicas: 4
  selector: {matchLabels: {app: trainer}}
  template:
    metadata: {labels: {app: trainer}}
    spec:
      schedulerName: isolcpuset
      containers:
        - name: main
          image: trainer
          resources: {limits: {isolcpuset.io/gpu: 8, isolcpuset.io/cpu: 128, isolcpuset.io/nic: 8}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: chat, namespace: serving}
spec:
  replicas: 36
  selector: {matchLabels: {app: chat}}
  template:
    metadata: {labels: {app: chat}}
    spec:
      schedulerName: isolcpuset
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: chat}}
      containers:
        - name: main
          image: chat
          resources: {limits: {isolcpuset.io/gpu: 2, isolcpuset.io/cpu: 16}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: upf, namespace: radio}
spec:
  replicas: 32
  selector: {matchLabels: {app: upf}}
  template:
    metadata:
      labels: {app: upf}
      annotations:
        isolcpuset.io/request: |
          groups:
            - {name: main, container: main, cpus: 8, nics: [{rx: 40G, tx: 40G}]}
    spec:
      schedulerName: isolcpuset
      containers: [{name: main, image: upf}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: finetune, namespace: research}
spec:
  template:
    spec:
      schedulerName: isolcpuset
      restartPolicy: Never
      containers:
        - name: main
          image: trainer
          resources: {limits: {isolcpuset.io/gpu: 8, isolcpuset.io/cpu: 128, isolcpuset.io/nic: 8}}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: hardware, namespace: research}
spec:
  hard: {requests.isolcpuset.io/gpu: 48}
