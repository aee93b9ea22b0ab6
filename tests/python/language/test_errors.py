"""A mistake in a kernel raises its own error, which shows the line marked `# here`."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from torch_tile import exc

MISTAKES = []


def raises(kind, words):
    def register(function):
        MISTAKES.append(pytest.param(function, kind, words, id=function.__name__))
        return function

    return register


@raises(exc.NoDeviceLoopsInKernel, "hl.tile")
def no_loop(x):  # here
    return x


@raises(exc.InvalidAPIUsage, "A dtype is needed")
def dtype_by_name(x):
    for t in hl.tile(4):
        x[t, :] = x[t, :].type("torch.HalfTensor")  # here


@raises(exc.LoopFunctionNotInFor, "iterable")
def tile_as_value(x):
    tiles = hl.tile(4)  # here
    for t in hl.tile(4):
        x[t, :] = 0


@raises(exc.CannotReadDeviceVariableOnHost, "`v`")
def device_name_on_host(x):
    for t in hl.tile(4):
        v = x[t, :]
    return v  # here


@raises(exc.CannotModifyHostVariableOnDevice, "`total`")
def host_name_on_device(x):
    total = 0
    for t in hl.tile(4):
        total += x[t, :].sum()  # here


@raises(exc.CannotModifyHostVariableOnDevice, "lists")
def host_list_on_device(x):
    seen = []
    for t in hl.tile(4):
        seen.append(x[t, :])  # here


@raises(exc.HostTensorDirectUsage, "subscript")
def host_tensor_as_value(x):
    for t in hl.tile(4):
        x[t, :] = x[t, :] + x  # here


@raises(exc.RankMismatch, "2 dimensions")
def too_many_indices(x):
    for t in hl.tile(4):
        x[t, 0, 0] = 0  # here


@raises(exc.RankMismatch, r"shape \[t\]")
def store_of_higher_rank(x):
    for t in hl.tile(4):
        x[t, 0] = x[t, :]  # here


@raises(exc.ShapeMismatch, r"\[i\] and \[j\]")
def different_axes(x):
    for i, j in hl.tile([4, 4]):
        x[i, 0] = x[i, 1] + x[j, 2]  # here


@raises(exc.ShapeMismatch, r"\[t\] and \[4\]")
def tile_axis_and_whole_axis(x):
    for t in hl.tile(4):
        x[t, 0] = x[t, 1] + x[:, 2]  # here


@raises(exc.ShapeMismatch, "does not broadcast")
def store_of_a_transposed_tile(x):
    for i, j in hl.tile([4, 4]):
        x[i, j] = x[j, i]  # here


@raises(exc.ShapeMismatch, "inner dimensions")
def dot_of_different_axes(x):
    for t in hl.tile(4):
        x[t, :] = x[t, :] @ x[t, :]  # here


@raises(exc.ShapeMismatch, "torch.where")
def branch_on_a_tile(x):
    for t in hl.tile(4):
        if x[t, 0] > 0:  # here
            x[t, 1] = 0


@raises(exc.DataDependentOutputShapeNotSupported, "bool")
def bool_index(x):
    for t in hl.tile(4):
        x[x[t, 0] > 0, :] = 0  # here


@raises(exc.DataDependentOutputShapeNotSupported, "length of a slice")
def slice_of_varying_length(x):
    for i in hl.grid(4):
        x[i, :i] = 0  # here


@raises(exc.InvalidIndexingType, "integer")
def float_index(x):
    for t in hl.tile(4):
        x[x[t, 0], :] = 0  # here


@raises(exc.DeviceTensorSubscriptAssignmentNotAllowed, "one subscript")
def store_to_a_load(x):
    for t in hl.tile(4):
        x[t, :][:, 0] = 0  # here


@raises(exc.AtomicOnDeviceTensor, "host tensor")
def atomic_on_a_device_value(x):
    for t in hl.tile(4):
        hl.atomic_add(x[t, 0], [t], 1.0)  # here


@raises(exc.ShapeSpecializingAllocation, "only on the device")
def shape_known_too_late(x):
    for t in hl.tile(4):
        hl.zeros([t, t.begin])  # here


@raises(exc.ControlFlowTensorMismatch, r"`total` is i32\[t\] on one path and f32\[t\]")
def carried_dtype_changes(x):
    for t in hl.tile(4):
        total = hl.zeros([t], dtype=torch.int32)
        for k in range(t.end):
            total = total + x[t, k]
        x[t, 0] = total  # here


@raises(exc.ControlFlowTensorMismatch, "constant range")
def list_grows_in_a_loop(x):
    for t in hl.tile(4):
        columns = []
        for k in range(t.end):  # here
            columns.append(x[t, k])


@raises(exc.UndefinedVariable, "one side")
def name_from_one_branch(x):
    for i in hl.grid(4):
        if i > 0:
            v = 1.0
        x[i, 0] = v  # here


@raises(exc.UndefinedVariable, "in a loop")
def name_from_a_loop(x):
    for t in hl.tile(4):
        for k in hl.tile(6):
            v = x[t, k]
        x[t, 0] = v.sum(1)  # here


@raises(exc.TypeInferenceError, "static_range")
def list_at_a_run_time_index(x):
    for i in hl.grid(2):
        x[i, 0] = [1.0, 2.0][i]  # here


@raises(exc.TypeInferenceError, "does not take f32")
def bits_of_a_float(x):
    for t in hl.tile(4):
        x[t, :] = x[t, :] & 1  # here


@raises(exc.TileOfTile, "begin")
def tile_of_a_tile(x):
    for t in hl.tile(4):
        for u in hl.tile(t):  # here
            x[u, :] = 0


@raises(exc.IncorrectTileUsage, "index")
def tile_as_number(x):
    for t in hl.tile(4):
        x[t * 2, :] = 0  # here


@raises(exc.InvalidTileRange, "before it begins")
def reversed_range(x):
    for t in hl.tile(4, 2):  # here
        x[t, :] = 0


@raises(exc.NestedDeviceLoopsConflict, "enclosing")
def one_block_size_twice(x):
    size = hl.register_block_size(4)
    for i in hl.tile(4, block_size=size):
        for j in hl.tile(4, block_size=size):  # here
            x[i, j] = 0


@raises(exc.NotAllowedOnDevice, "host code")
def specialize_on_device(x):
    for t in hl.tile(4):
        hl.specialize(x.size(1))  # here


@raises(exc.SpecializeArgType, "not the tensor")
def specialize_a_tensor(x):
    hl.specialize(x)  # here
    for t in hl.tile(4):
        x[t, :] = 0


@raises(exc.RegisterTunableArgTypes, "fragment")
def tunable_without_a_fragment(x):
    hl.register_tunable("splits", 4)  # here
    for t in hl.tile(4):
        x[t, :] = 0


@raises(exc.FailedToUnpackTile, "unpack")
def two_names_for_one_tile(x):
    for i, j in hl.tile(4):  # here
        x[i, j] = 0


@raises(exc.StatementNotSupported, "`break`")
def break_on_device(x):
    for t in hl.tile(4):
        break  # here


@raises(exc.UnsupportedOperation, "nonzero")
def unknown_function(x):
    for t in hl.tile(4):
        torch.nonzero(x[t, :])  # here


@raises(exc.InvalidAPIUsage, "base")
def unknown_keyword(x):
    for t in hl.tile(4):
        torch.exp(x[t, :], base=2)  # here


@raises(exc.ShapeMismatch, "reshape")
def reshape_to_another_volume(x):
    for t in hl.tile(4):
        x[t, :].reshape(t, 3)  # here


@raises(exc.InvalidJaggedTileUsage, "must also have the axis `t`")
def jagged_axis_without_its_rows(x):
    for t in hl.tile(4):
        for k in hl.jagged_tile(t.index):
            x[0, k] = 0  # here


@raises(exc.UnsupportedOperation, "padding")
def sort_with_padding_among_its_lanes(x):
    for t in hl.tile(4):
        x[t, :].T.flatten().sort()  # here


@raises(exc.RankMismatch, "lane by lane")
def combining_function_that_reduces(x):
    for t in hl.tile(4):
        hl.reduce(lambda a, b: a.sum(), x[t, :], 1)  # here


@raises(exc.InvalidAPIUsage, "fp4")
def unpacking_what_is_not_packed(x):
    for t in hl.tile(4):
        hl.float4_e2m1fn_x2_to_float32(x[t, :])  # here


@raises(exc.StackTensorDevPtrOnHost, "Load")
def stack_of_addresses_that_are_not_loaded(x):
    for t in hl.tile(4):
        hl.stacktensor_like(x, x)  # here


@raises(exc.StackTensorDevPtrDtype, "uint64")
def stack_of_floats(x):
    for t in hl.tile(4):
        hl.stacktensor_like(x, x[t, 0])  # here


@raises(exc.StackTensorExampleOnDevice, "host tensor")
def stack_like_a_device_value(x):
    for t in hl.tile(4):
        hl.stacktensor_like(x[t, 0], t.index.long())  # here


def faulty_helper(v):
    return v.sum(5)  # here


@raises(exc.RankMismatch, "no dimension 5")
def mistake_in_a_helper(x):
    for t in hl.tile(4):
        x[t, 0] = faulty_helper(x[t, :])


def endless(v):
    return endless(v)  # here


@raises(exc.NotAllowedInHelperFunction, "recursion")
def endless_recursion(x):
    for t in hl.tile(4):
        endless(x[t, :])


@raises(exc.NestedKernelCallsNotSupported, "another kernel")
def kernel_in_a_kernel(x):
    for t in hl.tile(4):
        clear(x)  # here


@tt.kernel
def clear(x):
    for t in hl.tile(4):
        x[t, :] = 0


@pytest.mark.modes("cpu", "ref")
@pytest.mark.parametrize(("function", "kind", "words"), MISTAKES)
def test_mistake(device, mode, function, kind, words):
    if mode == "ref" and function is host_list_on_device:
        pytest.skip("ref-eager lets a user record values in a list")
    with pytest.raises(kind, match=words if mode == "cpu" else None) as caught:
        tt.kernel(function, autotune_effort="none")(torch.ones(4, 6, device=device))
    assert str(caught.value).endswith("# here")


def test_the_language_needs_a_kernel():
    with pytest.raises(exc.NotInsideKernel):
        hl.zeros([4])
