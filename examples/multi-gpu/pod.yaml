apiVersion: v1
kind: Pod
metadata:
  name: trainer
  annotations:
    # Each group's GPUs share a PCIe switch with its NIC, and a NUMA node with its CPUs.
    isolcpuset.io/request: |
      groups:
        - {name: rank0, cpus: 4, gpus: 2, nics: [{rx: 80G, tx: 80G}], align: pcie}
        - {name: rank1, cpus: 4, gpus: 2, nics: [{rx: 80G, tx: 80G}], align: pcie}
spec:
  schedulerName: isolcpuset
  runtimeClassName: nvidia
  restartPolicy: Never
  containers:
    - name: main
      image: localhost/isolcpuset
      imagePullPolicy: IfNotPresent
      # The NVIDIA runtime supplies nvidia-smi. Put your own program in its place.
      command: [isolcpuset, run, --, nvidia-smi, topo, -m]
      env:
        # This hands the GPUs over. Do not request nvidia.com/gpu as well.
        - name: NVIDIA_VISIBLE_DEVICES
          valueFrom:
            fieldRef: {fieldPath: "metadata.annotations['isolcpuset.io/gpus']"}
      volumeMounts:
        - {name: isolcpuset, mountPath: /run/isolcpuset, readOnly: true}
  volumes:
    - {name: isolcpuset, hostPath: {path: /run/isolcpuset}}
