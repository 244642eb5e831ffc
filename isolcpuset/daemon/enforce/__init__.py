"""Making the kernel agree with the wanted state: plan, apply, read back."""
