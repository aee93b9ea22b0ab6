"""Scripts that show torch-tile in use. The tests and the benchmarks import them too."""
