"""C++ kernels for the CPU. Each has a wide form in JAX, which defines it and runs everywhere else."""
