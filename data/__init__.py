"""Bundled tables and their specs."""
