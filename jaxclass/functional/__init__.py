"""The mathematics, as small pure functions of arrays."""
