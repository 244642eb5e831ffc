"""Who holds what on which node, as records and as arrays. It decides nothing."""
