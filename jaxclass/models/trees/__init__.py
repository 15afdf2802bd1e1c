"""Growing one tree, for `tree`, `forest` and `adaboost`."""
