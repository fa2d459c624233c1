"""The audited models: how each kind is found, sent to workers and called."""
