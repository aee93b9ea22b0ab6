"""The kernels from other fields give PyTorch's values."""

import copy

import pytest

from benchmarks.fields.run import TOLERANCE, WORKLOADS, as_kernel, error_of


@pytest.mark.modes("cpu", "sim", "cuda")
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_kernel_matches_its_reference(device, name):
    workload = WORKLOADS[name]
    args = workload.arguments("tiny", str(device))
    want = workload.reference(*copy.deepcopy(args))
    assert error_of(as_kernel(workload.spec, "torch_tile")(*args), want) < TOLERANCE
