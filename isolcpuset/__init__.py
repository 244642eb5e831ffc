"""Exclusive CPUs, GPUs and NICs for Kubernetes pods, enforced by the kernel."""
