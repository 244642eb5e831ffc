"""One way to build the jail and the attachments for each kind of kernel."""
