"""Commands that run on a node, beside its daemon."""
