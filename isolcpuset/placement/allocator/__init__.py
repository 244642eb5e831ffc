"""The exact search for one request's CPUs, GPUs, NICs and hugepages on one node."""
