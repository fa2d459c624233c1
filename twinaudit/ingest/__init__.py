"""The user's table: one reader a format, row selection and sampling."""
