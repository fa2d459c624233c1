"""Specs, tables, scorers and run folders."""
