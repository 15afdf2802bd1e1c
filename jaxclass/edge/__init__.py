"""The host: checking input, labels, files, results and the command line."""
