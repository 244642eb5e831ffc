"""One machine as placement sees it: its shape, its links, and what is available on it."""
