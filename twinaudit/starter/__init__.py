"""A first spec from a table: what `twinaudit init` writes."""
