"""Models whose `apply` gives features."""
