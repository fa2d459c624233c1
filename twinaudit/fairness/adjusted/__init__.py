"""The gap that is left at equal baseline, which needs no twins."""
