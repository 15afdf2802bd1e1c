"""The `jaxclass` command: a thin shell over `cross_validate`, `save` and `load`."""
