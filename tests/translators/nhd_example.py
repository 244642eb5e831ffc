"""A file in NHD's form, and a server that it fits."""

from tests.placement.machines import gpu, machine, nic

V = "sigproc.viasat.io/"
TRIAD = {f"{V}cfg_type": "triad"}
DATA_PLANE = {"DATA_PLANE_VLAN": "312", "DATA_DEFAULT_GW": "10.3.12.1"}
EXAMPLE = """\
Hugepages_GB = 4;  Mgmt = { cores = [0, 0]; vlan = 0; };
TopologyCfg = { cpu_arch = "ANY"; map_type = "PCI"; kni_vlan = "Mgmt.vlan";
  ext_cores = ["Mgmt.cores[0]", "Mgmt.cores[1]"]; ext_cores_smt = true;
  mod_defs = ( { module = "Demod"; helper_cores = ["log_core"]; helper_cores_smt = true; data_vlan = "vlan";
                 dp_group = { name = "dp"; proc_cores_smt = false; gpu_type = "V100"; }; } ); };
Demod = ( { module = "demod0"; log_core = 0; vlan = 0; dp = ( { rx_cores = [0]; rx_speeds = [15];
  tx_cores = [0]; tx_speeds = [50]; cpu_workers = [0, 0]; gpu_map = ( (0, 0), (0, 0), (0, 1) ); } ); } );
"""  # noqa: E501


def server(model="Tesla V100-SXM2-32GB", vfs=0, **facts):
    """Two NUMA nodes of 10 cores, each with a switch of two GPUs and a NIC. Siblings: i, i + 20."""
    return machine(
        [10, 10],
        gpus=[gpu(numa, 0, model=model) for numa in (0, 0, 1, 1)],
        nics=[nic(numa, 0, vfs=vfs, mac=f"0c:42:a1:00:00:0{numa}") for numa in (0, 1)],
        pages=[4, 4],
        **facts,
    )


def cores_of(config):
    """The data path, the helper and the misc cores of the example."""
    (module,) = config.Demod
    (dp,) = module.dp
    feeders = [core for core, _ in dp.gpu_map]
    return dp.rx_cores + dp.tx_cores + dp.cpu_workers + feeders, module.log_core, config.Mgmt.cores
