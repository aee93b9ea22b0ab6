"""The numbers and tensors of a trace, with which both host and device code compute."""
