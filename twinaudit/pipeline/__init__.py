"""The steps of an audit, and what each one reads."""
