"""The daemon as a systemd service: putting its unit and settings in place, and taking them away."""

import re
import shutil
import subprocess
import sys
from importlib import resources
from importlib.util import find_spec
from pathlib import Path

from isolcpuset.daemon.manager import lifecycle
from isolcpuset.daemon.state import config as settings
from isolcpuset.daemon.state.checkpoint import Store
from isolcpuset.daemon.state.pools import resolve
from isolcpuset.errors import Error, InputError
from isolcpuset.files import write_atomically
from isolcpuset.host.units import Systemd
from isolcpuset.install.standby import SERVICE, folders_are_kept, unit_owns_node
from isolcpuset.rpc.paths import PRIVATE_DIR, PUBLIC_DIR
from isolcpuset.topology.cpuset import CpuSet

UNIT_FILE = Path("/etc/systemd/system") / SERVICE
CONFIG_FILE = settings.DEFAULT_FILE
_ISOLATED_LINE = re.compile(r"^#?isolated: .*$", re.MULTILINE)


def unit_text(python: str) -> str:
    """It names this interpreter, since systemd would not find a virtual environment's scripts."""
    quoted = re.sub(r'["\\]', r"\\\g<0>", python).replace("%", "%%")
    return _template(SERVICE).replace("ExecStart=", f'ExecStart="{quoted}" -m ')


def config_text(isolated: CpuSet | None) -> str:
    text = _template("config.yaml")
    return text if isolated is None else _ISOLATED_LINE.sub(f'isolated: "{isolated}"', text)


def install(isolated: CpuSet | None) -> None:
    """Also upgrades: settings stay, and a restart leaves running workloads isolated."""
    if not (find_spec("systemd") and find_spec("systemd.daemon")):
        raise Error("the unit needs systemd-python", hint="install isolcpuset with [systemd]")
    files = {UNIT_FILE: unit_text(sys.executable)}
    if CONFIG_FILE.exists():
        config = settings.load(CONFIG_FILE)
        if isolated not in (None, config.isolated):
            raise InputError(f"{CONFIG_FILE} exists", hint="set `isolated` there, not by option")
    else:
        files[CONFIG_FILE] = config_text(isolated)
        config = settings.parse(files[CONFIG_FILE])
    resolve(config)
    _systemctl("show", "--property=Version")
    is_new = not UNIT_FILE.exists()
    if PRIVATE_DIR.exists() and not unit_owns_node(Systemd()):
        with Store(PRIVATE_DIR).lock():  # refuses if a pod's daemon owns the node
            pass
    try:
        for path, text in files.items():
            write_atomically(path, text.encode())
        _systemctl("daemon-reload")
        _systemctl("enable", SERVICE)
        _systemctl("restart", SERVICE)
    except Error:
        if is_new:
            _remove(*files)
        raise


def uninstall(*, force: bool) -> bool:
    """True if settings were kept, as someone has edited them."""
    was_running = _systemctl("is-active", SERVICE, check=False)
    _systemctl("stop", SERVICE, check=False)
    store = Store(PRIVATE_DIR)
    try:
        with store.lock():
            lifecycle.reset(store, force=force)
    except Error as error:
        if was_running:
            _systemctl("start", SERVICE)
        hint = error.hint.replace("isolcpuset reset", "isolcpuset uninstall")
        raise Error(error.message, hint=hint) from error
    for folder in () if folders_are_kept() else (PUBLIC_DIR, PRIVATE_DIR):
        shutil.rmtree(folder, ignore_errors=True)
    text = CONFIG_FILE.read_text(errors="replace") if CONFIG_FILE.exists() else None
    is_edited = text is not None and not is_as_installed(text)
    _remove(UNIT_FILE, *([] if is_edited else [CONFIG_FILE]))
    return is_edited


def is_as_installed(text: str) -> bool:
    return _ISOLATED_LINE.sub("", text) == _ISOLATED_LINE.sub("", config_text(None))


def _remove(*files: Path) -> None:
    _systemctl("disable", "--now", SERVICE, check=False)
    try:
        for path in files:
            path.unlink(missing_ok=True)
        if CONFIG_FILE.parent.is_dir() and not any(CONFIG_FILE.parent.iterdir()):
            CONFIG_FILE.parent.rmdir()
    except OSError as error:
        raise Error(
            f"cannot remove {error.filename}: {error.strerror}", hint="is /etc writable?"
        ) from error
    _systemctl("daemon-reload")


def _systemctl(*arguments: str, check: bool = True) -> bool:
    try:
        result = subprocess.run(["systemctl", *arguments], capture_output=True, text=True)
    except OSError as error:
        raise Error("cannot run systemctl", hint="this needs a machine with systemd") from error
    if check and result.returncode:
        raise Error(
            f"`systemctl {' '.join(arguments)}` failed: {' '.join(result.stderr.split())}",
            hint="see `journalctl -u isolcpuset` and `isolcpuset doctor`",
        )
    return not result.returncode


def _template(name: str) -> str:
    return (resources.files(__package__) / "templates" / name).read_text("utf-8")
