"""The gap that is left in a regression on the spec's controls."""
