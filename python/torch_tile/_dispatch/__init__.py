"""What every run of a kernel owes PyTorch: its writes are checked, and autograd is told of it."""
