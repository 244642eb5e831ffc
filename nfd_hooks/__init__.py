"""The NFD hook: discover, encode, publish."""
