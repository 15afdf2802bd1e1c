"""Trees, forests, gradient boosting and AdaBoost."""
