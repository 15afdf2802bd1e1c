"""Scoring candidates, choosing among them, and resampling that choice."""
