"""Models that are made of any other."""
