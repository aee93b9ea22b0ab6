"""Forked and spawned processes."""

import copy
import itertools
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader

import torch_tile as tt
from cache_testing import Child
from load_testing import fresh_namespaces, scale, scale_kernel, scales_right
from torch_tile import exc


class Scaled(torch.utils.data.Dataset):
    def __init__(self):
        self.kernels = [scale_kernel, tt.kernel(scale, config={"block_sizes": [4]}, fast_math=True)]

    def __len__(self):
        return 4

    def __getitem__(self, index):
        x = torch.ones(2 + index)
        return [call(x, 3).tolist() for call in (*self.kernels, torch.ops.load.scale)]


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize("start, workers", [("fork", 2), ("spawn", 1)])
def test_the_workers_of_a_data_loader_compile_and_call(start, workers, no_disk_cache):
    dataset = Scaled()
    dataset[0]
    options = {"num_workers": workers, "multiprocessing_context": start, "timeout": 300}
    found = list(DataLoader(dataset, batch_size=None, **options))
    assert found == [[[3.0] * size] * 3 for size in range(2, 6)]


def test_a_child_is_not_stuck_on_what_other_threads_were_doing(no_disk_cache):
    kernel, stop, sizes = tt.kernel(scale), threading.Event(), itertools.count(100)

    def keep_compiling():
        while not stop.is_set():
            assert scales_right(kernel, next(sizes))

    with ThreadPoolExecutor(3) as pool:
        busy = [pool.submit(keep_compiling) for _ in range(3)]
        try:
            for _ in range(8):
                assert Child(lambda: scales_right(kernel, 7)).result()
        finally:
            stop.set()
    assert [each.result() for each in busy] == [None] * 3


def test_a_child_finds_the_lock_of_another_thread_free():
    kernel = tt.kernel(scale)
    with ThreadPoolExecutor(1) as other:
        other.submit(kernel._runner._lock.__enter__).result()
        assert Child(lambda: scales_right(kernel, 7)).result()


def test_a_kernel_is_copied_and_pickled_as_a_function_is():
    assert pickle.loads(pickle.dumps(scale_kernel)) is copy.deepcopy(scale_kernel) is scale_kernel
    local = tt.kernel(scale, config={"block_sizes": [4]}, static_shapes=False)
    other = pickle.loads(pickle.dumps(local))
    assert (other.configs, other.settings.static_shapes) == (local.configs, False)
    with pytest.raises(exc.InvalidAPIUsage, match="global of its module"):
        pickle.dumps(tt.register_op(local, namespace=next(fresh_namespaces)))


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("_cost", "Cost"),
        ("_kernel", "_rebuilt"),
        ("_kernel_bound", "BoundKernel"),
        ("_roofline.ceilings", "Ceilings"),
        ("_roofline.report", "Roofline"),
        ("autotuner._hooks", "Hooks"),
    ],
)
def test_a_stored_pickle_finds_what_it_names(module, name):
    assert pickle.loads(f"ctorch_tile.{module}\n{name}\n.".encode()).__name__ == name
