"""The kernel's and systemd's interfaces: sysfs, procfs, cgroups, interrupts and units."""
