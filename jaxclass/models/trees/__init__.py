"""Trees, forests and AdaBoost."""
