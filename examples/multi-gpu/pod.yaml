apiVersion: v1
kind: Pod
metadata:
  name: trainer
  annotations:
    # Each group's GPUs share a PCIe switch with its NIC, and a NUMA node with its CPUs.
    isolcpuset.io/request: |
      groups:
        - {name: rank, count: 2, container: main, cpus: 4, gpus: 2, nics: [{rx: 80G, tx: 80G}], align: pcie}
spec:
  schedulerName: isolcpuset
  restartPolicy: Never
  containers:
    - name: main
      image: debian:stable-slim
      # The GPUs' CDI spec supplies nvidia-smi. Put your own program in its place.
      command: [nvidia-smi, topo, -m]
