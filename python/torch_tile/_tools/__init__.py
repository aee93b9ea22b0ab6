"""What is built on kernels: bundles, rooflines and the command line."""
