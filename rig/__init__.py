"""A real control plane and a disposable guest, shared by the demo, the tests and the benchmarks."""

from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
DATA = CHECKOUT / "rig" / "data"
