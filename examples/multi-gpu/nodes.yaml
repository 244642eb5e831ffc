# A made-up server with two NUMA nodes. Each has two PCIe switches, and each switch has two GPUs
# and a 100 Gb/s NIC. The labels are sealed, so an edit makes the node unusable.
# For your own nodes: kubectl get nodes -o yaml
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  labels:
    isolcpuset.feature.node.kubernetes.io/cpus: '64'
    isolcpuset.feature.node.kubernetes.io/cores: '32'
    isolcpuset.feature.node.kubernetes.io/threads-per-core: '2'
    isolcpuset.feature.node.kubernetes.io/sockets: '2'
    isolcpuset.feature.node.kubernetes.io/numa-nodes: '2'
    isolcpuset.feature.node.kubernetes.io/isolated-cpus: '56'
    isolcpuset.feature.node.kubernetes.io/isolated-list: 2-15_18-31_34-47_50-63
    isolcpuset.feature.node.kubernetes.io/hugepages-1Gi: '32'
    isolcpuset.feature.node.kubernetes.io/gpus: '8'
    isolcpuset.feature.node.kubernetes.io/gpu-model: V100
    isolcpuset.feature.node.kubernetes.io/nvlink: 'true'
    isolcpuset.feature.node.kubernetes.io/pcie-switches: '4'
    isolcpuset.feature.node.kubernetes.io/nics: '4'
    isolcpuset.feature.node.kubernetes.io/vfs: '16'
    isolcpuset.feature.node.kubernetes.io/seal: v1.16.0b4574a4754fd5e9abf00b9b.2.e1e2aab3936e4a92d675031e
    isolcpuset.feature.node.kubernetes.io/shape.0: xq1YqLs3NTSyqVLKqVkrOL0otVrJSMjZS0lFKLigFsc1MlHSU0gtKdXPzU1Jzlx
    isolcpuset.feature.node.kubernetes.io/shape.1: xKyUwgwNDCBCIGkLJR2ljNL01ILE9NRiXUP3TJj2zOL8nMSS1BRdqDmmZsiCOZx
    isolcpuset.feature.node.kubernetes.io/shape.2: xnFJUpWSka6hqbxhha6xobxxia6Jubxpga6ZsZKOkp5mckgTSC780pzE3Xz8lPx
    isolcpuset.feature.node.kubernetes.io/shape.3: xALgOZnFeWk5mXrWSlVFJUmqqko1SQnJmqW1yeWZKcAVYD0lScn5ydWgLTUZJRx
    isolcpuset.feature.node.kubernetes.io/shape.4: xlJqYUqxbkFqkC_IjVLgsDaTA0EypVkepJL8gPyc_vVLJKlqpREkn2jBWpxoaBx
    isolcpuset.feature.node.kubernetes.io/shape.5: xNFKOUo60WYmsTpQKZ0BhWCHgT0RrZSnpBNtQKGBusaUOihWRykzhVrOoYJjQCx
    isolcpuset.feature.node.kubernetes.io/shape.6: xkG4Rz80JCAvC4hBQTkQe6BJMbB46JakKMg-ReSti1wJG1QUktMSSlKLQYrTVTx
    isolcpuset.feature.node.kubernetes.io/shape.7: xSiTY1NDLQMTI10zG2MMHBAKeHvJTUChxJAiQPLUyilcqUdKJhRQqJFNQj8NIHx
    isolcpuset.feature.node.kubernetes.io/shape.8: x5hsjJN9AMktpHjz0Dc0gcYKaRsBuKs6sAmcqsJNAJZkOmIRaAyu64CpAZZcOux
    isolcpuset.feature.node.kubernetes.io/shape.9: xOzSAZddOpCyC2w4uPSCuAa92MASpiYWZiY6JgaWZggCHENJBWAlYGcbIKWnvMx
    isolcpuset.feature.node.kubernetes.io/shape.10: xRchENT84oNlXRAFKhIS80rBhWfqXnFJmCXgIs4qEN0wBDkHKilptAYMTGwNMbx
    isolcpuset.feature.node.kubernetes.io/shape.11: xHjIUGAaTghRtoiBzQuEoq5GRmpIMVgkyBJRNdQx0jHV0jHWMQAePCSyockrEgx
    isolcpuset.feature.node.kubernetes.io/shape.12: xx8GdBjIKLI7IDQgO1CcFyZlwX5gRWa5jizhjUyMdU0MjcPIHZwEDcxIFQK5JKx
    isolcpuset.feature.node.kubernetes.io/shape.13: xspMQUq_hjrGYIiDhkcgKK1Ach4I68INNTPR0TWF5lIjcyMdY1Mzi4FRCI6Y5Jx
    isolcpuset.feature.node.kubernetes.io/shape.14: xxESIiBk6uBmQGofjYwAudjA2MDUKqFUVSXw8hGRqAgI1Bc46s-0MpWaHIqSy0x
    isolcpuset.feature.node.kubernetes.io/shape.15: xqzszPg9sCEq4FAAx
    isolcpuset.feature.node.kubernetes.io/ids.0: xq1bKTUwuVrKKzivNydFBJWJ1lEpLM1NAskruAaG6BgaGhko6MKYRnGmEEDVCix
    isolcpuset.feature.node.kubernetes.io/ids.1: xBojRI0RoiYIURMjpdhaAAx
status:
  allocatable:
    cpu: '8'
    memory: 128Gi
    pods: '110'
  conditions:
  - type: Ready
    status: 'True'
