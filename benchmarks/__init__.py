"""Speed against tuned peers at equal accuracy: `python -m benchmarks [NAME...]`."""
