"""One way to build the jail and the seats for each kind of kernel."""
