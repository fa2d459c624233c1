"""What a sensitive column does to each other column: maps between groups, fitted by g-estimation."""
