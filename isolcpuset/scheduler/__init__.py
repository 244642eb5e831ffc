"""The binder, the extender and the webhook."""
