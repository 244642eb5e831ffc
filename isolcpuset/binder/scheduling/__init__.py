"""The binder's queue, and the phase of each pod in it. No I/O."""
