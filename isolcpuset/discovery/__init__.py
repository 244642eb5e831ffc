"""From a machine's sysfs, or a capture of it, to its `Topology`. It only reads."""
