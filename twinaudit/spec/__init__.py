"""The audit spec: its keys, and its YAML file."""
