"""Grids of candidates, and the engine that runs their folds as lanes."""
