"""PCP balls, pairs and metric nets. Mathematics only."""
