"""Who gets which hardware. Pure: no I/O and no clock."""
