"""Prefect tasks: read, call the library, write."""
