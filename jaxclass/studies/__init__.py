"""The calls that users make. Each reads a Task, runs it and returns a result."""
