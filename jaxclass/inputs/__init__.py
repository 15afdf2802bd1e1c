"""The user's arrays, frames, texts, labels and folds, checked and made into one Task."""
