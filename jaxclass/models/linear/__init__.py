"""Classifiers whose scores are w.x - b."""
