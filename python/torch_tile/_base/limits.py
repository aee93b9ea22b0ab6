"""The limits that Python enforces. docs/limits.md has these and those of the C++."""

MOST_UNROLLED = 4096  # Trips of one loop or comprehension.
MOST_STEPS = 250_000  # Statements and expressions of a top-level loop, unrolled and inlined.
MOST_SYNTAX_DEPTH = 200
MOST_OPEN_REGIONS = 100  # Run-time loops and branches, one inside another.
MOST_CALL_DEPTH = 32
MOST_DIMENSIONS = 64  # As in PyTorch's own operators.
MOST_INPUTS = 2**16  # Tensors and numbers in one call.
MOST_BLOCK_SIZE = 2**30
MOST_JSON_BYTES = 16 * 2**20
MOST_CONSTANT_SIZE = 2**20  # Bits of an int, or items of a string, list or tuple.

# What one kernel keeps. Past these nothing fails, but some call is traced again.
MOST_TRIPS = 2**16  # Of top-level loops in one plan. With more, the host code runs in Python.
MOST_KINDS_OF_CALL = 256
MOST_PLANS = 1024  # For each kind of call.
MOST_REMEMBERED = 1024  # Binaries, configs and warnings, each.
