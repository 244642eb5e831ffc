apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  parallelism: 2
  template:
    metadata:
      annotations:
        isolcpuset.io/gang: "size: 2"
    spec:
      schedulerName: isolcpuset
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:stable
          command: [grep, Cpus_allowed_list, /proc/self/status]
          resources:
            limits: {isolcpuset.io/cpu: 2}
