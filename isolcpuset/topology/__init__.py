"""What a machine is made of, and how that is written down."""
