"""Applications' own files: each format reads a request, and writes the allocation back."""
