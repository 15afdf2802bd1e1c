"""What the studies return, and all that can be asked of it."""
