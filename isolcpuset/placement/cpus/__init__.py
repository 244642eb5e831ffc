"""The kubelet's ways to choose CPUs, tie-breaks included."""
