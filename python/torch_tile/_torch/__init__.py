"""Makes a kernel an operator of PyTorch: its schema, autograd, autocast, vmap and compile."""
