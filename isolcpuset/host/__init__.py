"""This machine's sysfs, procfs and cgroups."""
