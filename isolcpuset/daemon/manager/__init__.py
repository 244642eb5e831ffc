"""Who may join what, and the controllers that keep the node in step with the ledger."""
