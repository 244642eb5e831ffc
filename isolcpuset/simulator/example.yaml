# The pods of the built-in example. Its nodes are made in example.py.
kind: Pod
metadata:
  name: demodulator
  annotations:
    isolcpuset.io/request: |
      groups:
        - {name: uplink, cpus: 7, gpus: 3, nics: [{rx: 15G, tx: 50G}], hugepages: {1Gi: 4Gi}}
      helpers: {cpus: 2, smt: true}
---
kind: Pod
metadata:
  name: inference
  annotations:
    isolcpuset.io/request: |
      groups:
        - {name: model, cpus: 5, smt: true, gpus: 2, nics: [{rx: 80G, tx: 5G}], align: pcie}
---
kind: Pod
metadata:
  name: router
  annotations:
    isolcpuset.io/request: |
      groups:
        - {name: ingress, cpus: 2, nics: [{rx: 20G}]}
        - {name: egress, cpus: 2, nics: [{tx: 20G}]}
---
# Three GPUs are still free, but not on one NUMA node.
kind: Pod
metadata:
  name: trainer
  annotations:
    isolcpuset.io/request: |
      groups:
        - {name: worker, cpus: 2, gpus: 3}
---
# A 100 Gb/s NIC is booked to 90 at most.
kind: Pod
metadata:
  name: recorder
  annotations:
    isolcpuset.io/request: |
      groups:
        - {name: capture, cpus: 1, nics: [{rx: 95G}]}
---
kind: Pod
metadata:
  name: typo
  annotations:
    isolcpuset.io/request: |
      groups:
        - {name: main, cpu: 2}
