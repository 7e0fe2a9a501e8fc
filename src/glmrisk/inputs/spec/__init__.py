"""The spec: its keys, its YAML, the flags laid over it, and its faults."""
