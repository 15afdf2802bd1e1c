"""The nouns that everything else shares: Data, Model, Folds and lazy views of features."""
