"""What the node should look like: settings, CPU pools, the ledger and its checkpoint."""
