apiVersion: v2
name: isolcpuset
description: Exclusive CPUs, GPUs and NICs for pods, enforced by the kernel
type: application
version: 0.2.0
appVersion: 0.2.0
# For ValidatingAdmissionPolicy, and for the node's name in a pod's token.
kubeVersion: ">=1.30.0-0"
keywords: [cpuset, isolcpus, numa, dpdk, gpu]
