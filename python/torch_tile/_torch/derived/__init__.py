"""Derived gradients where a plain call cannot serve: in graphs, and under modes and transforms.

What a derivative keeps depends on the config, which is chosen when the call first runs, so no graph
can know its shapes. One private operator therefore makes the call with autograd on, and also gives
a handle: a byte that owns the call's history. A second takes the handle and runs the backward pass.
"""
