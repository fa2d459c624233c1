"""Measures, intervals and verdicts. Mathematics only."""
