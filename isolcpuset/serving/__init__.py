"""What long-running programs share: listeners, probes, logs, backoff and rate limits."""
