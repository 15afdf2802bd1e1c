"""Models whose `apply` gives class scores."""
