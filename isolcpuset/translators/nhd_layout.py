"""Where the placeholders are in a file of NHD's form, as its `TopologyCfg` says."""

from dataclasses import dataclass, field

from isolcpuset.api.request import MAX_GROUPS
from isolcpuset.translators.libconfig import Path, Setting
from isolcpuset.translators.nhd_nodes import GPU_TYPES

_MAX_GBPS = 100_000
_MAX_HELPER_PATHS = 64
_NIC_FIELDS = "rx_cores", "rx_speeds", "tx_cores", "tx_speeds"


@dataclass
class Module:
    """One processing group."""

    name: str
    cores: list[Path] = field(default_factory=list)  # the whole data path
    smt: bool = True
    helpers: list[Path] = field(default_factory=list)
    queues: list[tuple[Path, Path]] = field(default_factory=list)  # an rx and a tx core
    rx: float = 0
    tx: float = 0
    gpus: dict[int, list[Path]] = field(default_factory=dict)  # by placeholder


class Layout:
    def __init__(self, root: Setting) -> None:
        self._uses: dict[Path, str] = {}
        self.vlans: list[Path] = []
        self.gpu_type: str | None = None
        self.modules: list[Module] = []
        topology = root.child("TopologyCfg")
        self._vlan(root.follow(topology.child("kni_vlan")))
        pointers = topology.child("ext_cores").items()
        self.misc = [self._claim(root.follow(pointer)) for pointer in pointers]
        self.misc_smt = bool(self.misc) and topology.child("ext_cores_smt").flag()
        for definition in topology.child("mod_defs").items(limit=MAX_GROUPS):
            for instance in root.follow(definition.child("module")).items():
                if len(self.modules) == MAX_GROUPS:
                    raise instance.error("too many modules", hint=f"the limit is {MAX_GROUPS}")
                self.modules.append(self._module(definition, instance))

    def _module(self, definition: Setting, instance: Setting) -> Module:
        name = instance.child("module").value
        module = Module(name if isinstance(name, str) else "")
        helpers = definition.child("helper_cores")
        for pointer in helpers.items(optional=True, limit=_MAX_HELPER_PATHS):
            target = instance.follow(pointer)
            cores = target.items() if isinstance(target.value, list | tuple) else [target]
            module.helpers += map(self._claim, cores)
        if module.helpers:
            module.smt &= definition.child("helper_cores_smt").flag()
        if (vlan := definition.child("data_vlan")).value is not None:
            self._vlan(instance.follow(vlan))
        if (group := definition.child("dp_group")).value is not None:
            self._data_path(module, group, instance.follow(group.child("name")))
        if (nic := definition.child("nic_cores")).value is not None:
            if len(nic.items()) != 5:
                raise nic.error("needs five entries", hint="give four field names and a boolean")
            *names, smt = nic.items()
            self._queues(module, [instance.follow(name) for name in names])
            module.smt &= smt.flag()
        return module

    def _data_path(self, module: Module, group: Setting, listed: Setting) -> None:
        if len(listed.items()) != 1:
            raise listed.error("needs exactly one element", hint="give each its own module")
        (data,) = listed.items()
        module.smt &= group.child("proc_cores_smt").flag()
        self._queues(module, [data.child(name) for name in _NIC_FIELDS])
        module.cores += map(self._claim, data.child("cpu_workers").items(optional=True))
        for pair in data.child("gpu_map").items(optional=True):
            if len(pair.items()) != 2:
                raise pair.error("is no pair", hint="write (feeder core, GPU)")
            feeder, gpu = pair.items()
            module.cores.append(self._claim(feeder))
            module.gpus.setdefault(gpu.integer(), []).append(self._claim(gpu))
        wanted = group.child("gpu_type")
        model = "ANY" if wanted.value is None else wanted.choice(*GPU_TYPES)
        if module.gpus and model != "ANY":
            if self.gpu_type not in (None, model):
                raise wanted.error(
                    f"another module asks for {self.gpu_type}", hint="use one GPU model in a pod"
                )
            self.gpu_type = model

    def _queues(self, module: Module, arrays: list[Setting]) -> None:
        columns = [array.items() for array in arrays]
        if len(set(map(len, columns))) > 1:
            raise arrays[0].error(
                "the rx and tx arrays differ in length", hint="give each core one speed, both ways"
            )
        for rx_core, rx, tx_core, tx in zip(*columns, strict=True):
            module.queues.append((self._claim(rx_core), self._claim(tx_core)))
            module.cores += module.queues[-1]
            module.rx += rx.amount(most=_MAX_GBPS)
            module.tx += tx.amount(most=_MAX_GBPS)

    def _vlan(self, setting: Setting) -> None:
        """As in NHD, it is added if absent, and may be named more than once."""
        if self._uses.get(setting.path) != "vlan":
            present = Setting(0, setting.path) if setting.value is None else setting
            self.vlans.append(self._claim(present, "vlan"))

    def _claim(self, setting: Setting, use: str = "id") -> Path:
        setting.integer()
        if setting.path in self._uses:
            raise setting.error("TopologyCfg names it twice", hint="give each its own placeholder")
        self._uses[setting.path] = use
        return setting.path
