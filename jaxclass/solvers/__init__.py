"""Minimizers and their derivatives. They know nothing of folds or labels."""
