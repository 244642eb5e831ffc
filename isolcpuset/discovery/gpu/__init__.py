"""GPUs and their links, from sysfs, NVML, and the files that NVIDIA's tools write."""
