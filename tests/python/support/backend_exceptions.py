"""The tests that a source backend skips, and why.

Each mode has one list. A key is `path::test`, or a pattern in which `*` stands for anything.
"""

EXCEPTIONS: dict[str, dict[str, str]] = {
    "triton:cuda": {
        "ops/test_library.py::test_a_warm_call_runs_no_python_of_ours": (
            "Python launches the kernels"
        ),
        "language/generated/test_random_kernels.py::test_random_kernel[triton:cuda-8]": (
            "Triton 3.6's ptxas, 12.8, miscompiles a wgmma among its spills; that of 13.0 does not"
        ),
    },
    **{
        mode: {"language/test_topk.py::test_long_rows*": "each pick sweeps its row, for minutes"}
        for mode in ("pallas", "tileir:numpy", "tileir:cuda")
    },
}

# What a backend lacks, as its docs list it. A test of the language or of the operators is skipped
# if it raises a BackendUnsupported that matches.
_OWN_MEMORY = "by its address|may share memory with"
LACKS = {
    "pallas": f"has no (f64|u64|f8.*fnuz)|int64|bits of one|cannot print|assembly|{_OWN_MEMORY}",
    "tileir": f"has no (f8.*fnuz|atomic)|cannot print|assembly|{_OWN_MEMORY}",
}
