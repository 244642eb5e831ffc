"""The rules of scheduling, one filter or scorer a file. Each judges all nodes at once."""
