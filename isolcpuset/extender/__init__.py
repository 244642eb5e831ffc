"""Pigeon's priority for the stock kube-scheduler, and the assessor that feeds it."""
