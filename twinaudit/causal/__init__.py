"""Graph, mechanisms and twins. Mathematics only."""
