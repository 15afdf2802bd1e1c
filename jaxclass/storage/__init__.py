"""Files: saved models and results, and checkpoints. The format is in docs/saving.md."""
