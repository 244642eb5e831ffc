"""Prints what decides where things run. An empty list on cgroup v2 means every CPU."""

PICTURE = """
    cd /sys/fs/cgroup
    grep -H . /proc/irq/default_smp_affinity /proc/irq/*/smp_affinity
    grep -H . /sys/devices/virtual/workqueue/cpumask
    find . -name cpuset.cpus -o -name cpuset.cpus.exclusive -o -name cpuset.sched_load_balance |
        sort | xargs -r grep -H . | grep -v ':0-7$' || true
    find . /run/systemd/system* -name 'isol*' -o -name jailed -o -name '*isolcpuset.conf' |
        grep -v isolcpuset.service || true
    grep -H Cpus_allowed_list /proc/{1,2}/status
"""
