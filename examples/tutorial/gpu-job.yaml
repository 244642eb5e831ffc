apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  parallelism: 3
  template:
    metadata:
      annotations:
        isolcpuset.io/gang: "size: 3"
    spec:
      schedulerName: isolcpuset
      restartPolicy: Never
      containers:
        - name: main
          image: pytorch/pytorch
          resources:
            limits: {isolcpuset.io/cpu: 16, isolcpuset.io/gpu: 4, isolcpuset.io/nic: 4}
