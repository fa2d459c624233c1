"""The steps of a repair, and what each one reads."""
