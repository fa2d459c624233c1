"""Finished runs: the run folder, its results, and a series of runs."""
