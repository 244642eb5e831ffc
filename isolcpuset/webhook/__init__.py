"""The mutating admission webhook: resource groups, and all that a request implies."""
