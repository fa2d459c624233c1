"""Fairer candidates for a model, built on the audit's mechanisms and balls."""
