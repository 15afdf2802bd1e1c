"""Classifiers and results as files. The format is in docs/saving.md."""
