"""The disk cache of binaries. The store itself is tested in tests/cache."""

import importlib.util
import json
import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from cache_testing import Child
from kernel_testing import cache_hits, compilations
from torch_tile import _C, exc
from torch_tile._backends import disk_cache
from torch_tile._backends.gpu_compilers import nvrtc

X = torch.arange(8 * 96, dtype=torch.float32).reshape(8, 96) / 100


def center(x, gain: hl.constexpr = 1.0):
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        v = x[rows, :]
        out[rows, :] = (v - v.amax(-1, keepdim=True)) * gain
    return out


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TILE_CACHE_SIZE", raising=False)
    return tmp_path / "cache"


def hits(x=X, gain=1.0, **options):
    """Whether the first call of a new kernel is served from the disk. It must be right."""
    kernel = tt.kernel(center, **{"config": {"block_sizes": [4]}, **options})
    torch.testing.assert_close(kernel(x, gain), (x - x.amax(-1, keepdim=True)) * gain)
    assert compilations(kernel) == 1
    return cache_hits(kernel) == 1


def compile_for(backend, arch=None, block_size=4):
    loops = tt.kernel(center).bind((X,))._trace({"block_sizes": [block_size]}, backend, arch)
    return loops.backend.compile(loops.functions[0], loops.configs[0])


def entries(folder):
    return sorted((folder / "binaries").iterdir())


def load_module(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text("import torch\nimport torch_tile as tt\n" + text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.mark.modes("cpu", "sim", "cuda")
def test_a_second_kernel_finds_the_binary(device):
    assert [hits(X.to(device)), hits(X.to(device))] == [False, True]


def test_all_that_affects_a_binary_is_in_its_key(monkeypatch):
    changes = [
        {},
        {"gain": 2.0},
        {"x": X.double()},
        {"x": X[:, :64]},
        {"config": {"block_sizes": [2]}},
        {"config": {"block_sizes": [4], "reduction_loops": [32]}},
        {"fast_math": True},
        {"index_dtype": torch.int64},
    ]
    assert not any(hits(**change) for change in changes)
    assert all(hits(**change) for change in changes)
    if torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        monkeypatch.setenv("TILE_CPU_VECTOR_BYTES", "16")
        assert not hits()


def test_other_lengths_and_thread_counts_share_a_binary():
    assert not hits(torch.randn(40, 96), static_shapes=False)
    threads = torch.get_num_threads()
    torch.set_num_threads(threads + 1)
    try:
        assert hits(torch.randn(56, 96), static_shapes=False)
    finally:
        torch.set_num_threads(threads)


def test_a_cubin_is_kept_for_each_architecture_without_a_gpu(folder):
    cold = [compile_for("cuda", arch) for arch in ("sm_90a", "sm_86")]
    warm = [compile_for("cuda", arch) for arch in ("sm_90a", "sm_86")]
    assert [binary.was_cached for binary in cold + warm] == [False, False, True, True]
    assert [binary.to_bytes() for binary in cold] == [binary.to_bytes() for binary in warm]
    assert cold[0].to_bytes() != cold[1].to_bytes()
    assert warm[0].registers > 0
    assert sorted(path.suffix for path in entries(folder)) == [".code", ".code", ".gpu", ".gpu"]


def rebuilt(library, copy):
    """A copy whose linker recorded another hash, as it does for any change of the code."""
    shutil.copyfile(library, copy)
    with open(copy, "r+b") as file:
        head = file.read(1 << 16)
        at = head.index(b"\3\0\0\0GNU\0") + 8
        file.seek(at)
        file.write(bytes([head[at] ^ 1]))
    return copy


def mapped(name):
    return next(x for x in Path("/proc/self/maps").read_text().split() if f"/{name}" in x)


def test_another_nvrtc_compiles_again(tmp_path):
    loops = tt.kernel(center).bind((X,))._trace({}, "cuda", "sm_90a")
    job = loops.functions[0], loops.configs[0], loops.backend.target
    assert not _C.compile_binary(*job, nvrtc(), None).was_cached
    assert _C.compile_binary(*job, nvrtc(), None).was_cached
    other = rebuilt(
        mapped(f"libnvrtc.so.{(torch.version.cuda or '12')[:2]}"), tmp_path / "libnvrtc.so"
    )
    assert not _C.compile_binary(*job, _C.Nvrtc(str(other)), None).was_cached
    other.unlink()


def test_a_new_process_hits_unless_the_compiler_is_another_build(tmp_path):
    package = Path(tt.__file__).parent
    copy = tmp_path / "torch_tile"
    copy.mkdir()
    for each in package.iterdir():
        (copy / each.name).symlink_to(each)
    (copy / Path(_C.__file__).name).unlink()
    rebuilt(_C.__file__, copy / Path(_C.__file__).name)
    assert not hits()
    script = """if True:
        import json, sys, torch
        from cache_testing import Child

        def run(folder):
            sys.path.insert(0, folder)
            import test_cache
            return test_cache.hits()

        print(json.dumps([Child(lambda: run(folder)).result() for folder in sys.argv[1:]]))
    """
    command = [sys.executable, "-c", script, package.parent, tmp_path]
    output = subprocess.check_output(command, cwd=Path(__file__).parent, timeout=300)
    assert json.loads(output) == [True, False]


def test_a_failed_assertion_names_its_own_line(tmp_path):
    text = """
@tt.kernel(config={})
def positive(x):
    for i in tt.tile(x.size(0)):
        tt.device_assert(x[i] > 0, "not positive")
        x[i] = x[i] + 1
"""
    for name, blanks, is_hit in [("a", 0, False), ("a", 0, True), ("a", 2, False), ("b", 0, False)]:
        path = tmp_path / name / f"kernels{blanks}.py"
        kernel = load_module(path, "\n" * blanks + text).positive
        with pytest.raises(exc.DeviceAssertionError, match="not positive") as caught:
            kernel(torch.zeros(4))
        assert (caught.value.file, caught.value.line) == (str(path), 7 + blanks)
        assert cache_hits(kernel) == is_hit


def test_a_moved_project_hits_and_no_name_leaves_the_folder(tmp_path, folder):
    text = """
def bump(x):
    for i in tt.tile(x.size(0)):
        x[i] = x[i] + 1
bump.__name__ = "../../../escape"
kernel = tt.kernel(bump, config={})
""".replace("bump", "核" + "x" * 300)
    x = torch.zeros(4)
    for name in ("a", "b"):
        kernel = load_module(tmp_path / name / "kernels.py", text).kernel
        kernel(x)
        assert cache_hits(kernel) == (name == "b")
    assert x.tolist() == [2] * 4
    assert len(entries(folder)) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "cache"]


def test_printing_the_ir_runs_the_passes_despite_the_cache(capsys):
    hits()
    assert not hits(print_ir=True)
    assert "After simplify" in capsys.readouterr().err


def test_a_damaged_entry_is_rebuilt_and_never_unpickled(tmp_path, folder):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    hits(gain=3.0)
    (other,) = entries(folder)
    hits()
    (entry,) = set(entries(folder)) - {other}
    whole = entry.read_bytes()
    flips = [
        whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in (0, 70, 900, len(whole) - 1)
    ]
    cuts = [b"", whole[:20], whole[:-1], whole + b"\0", bytes(len(whole))]
    for damaged in [*flips, *cuts, other.read_bytes(), pickle.dumps(Trap())]:
        entry.write_bytes(damaged)
        assert not hits()
        assert entry.read_bytes() == whole
    assert hits()
    assert not (tmp_path / "unpickled").exists()


def test_eight_processes_that_start_together_compile_once(folder):
    reading, writing = os.pipe()

    def work():
        os.read(reading, 1)
        return hits()

    children = [Child(work) for _ in range(8)]
    os.write(writing, bytes(8))
    assert sorted(child.result() for child in children) == [False] + [True] * 7
    assert len(entries(folder)) == 1


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_threads_compile_each_config_once(backend):
    with ThreadPoolExecutor(6) as pool:
        made = list(pool.map(lambda size: compile_for(backend, None, size), [1, 2] * 3))
    assert len({binary.to_bytes() for binary in made}) == 2
    # Of CUDA's two entries, one thread may make the first and another the second.
    assert 2 <= sum(not binary.was_cached for binary in made) <= (2 if backend == "cpu" else 4)


def test_a_process_killed_in_mid_write_harms_no_other(folder):
    def die_writing():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        hits()

    assert Child(die_writing).wait()[0] == -signal.SIGXFSZ
    assert sorted(path.stat().st_size for path in entries(folder)) == [
        0,
        500,
    ]  # A lock, and a part.
    assert [hits(), hits()] == [False, True]


def fill_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))


def lose_permission():
    binaries = Path(os.environ["TILE_CACHE_DIR"], "binaries")
    os.chdir(binaries.parent)  # Another user may not pass through the folders above.
    os.environ["TILE_CACHE_DIR"] = "/proc/self/cwd"
    for path in (".", "binaries", *binaries.iterdir()):
        os.chmod(path, 0o555)
    if os.geteuid() == 0:
        os.seteuid(65534)


@pytest.mark.parametrize("spoil", [fill_disk, lose_permission])
def test_a_full_or_read_only_folder_is_still_read_and_warns_once(spoil, folder):
    def work():
        bound = tt.kernel(center).bind((X,))
        jobs = [bound._trace({"block_sizes": [size]}, "cpu") for size in (4, 2, 1, 2)]
        spoil()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            made = [x.backend.compile(x.functions[0], x.configs[0]) for x in jobs]
        return [x.was_cached for x in made], [x.category.__name__ for x in caught]

    hits()
    assert Child(work).result() == [[True, False, False, False], ["CacheUnwritable"]]
    assert len(entries(folder)) == 1


def test_a_folder_that_cannot_be_made_warns_once_with_its_name(folder, monkeypatch):
    folder.write_text("a file")
    with pytest.warns(exc.CacheUnwritable, match=f"{folder}.*Not a directory") as caught:
        assert not hits() and not hits(backend="sim:sm_90a")
    assert len(caught) == 1
    monkeypatch.setenv("TILE_CACHE_DIR", str(folder / "other"))
    monkeypatch.setenv("TILE_IGNORE_WARNINGS", "CacheUnwritable")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not hits()


def test_the_size_cap_holds_and_zero_turns_the_cache_off(folder, monkeypatch):
    monkeypatch.setenv("TILE_CACHE_SIZE", "0")
    assert not hits() and not hits() and not folder.exists()
    monkeypatch.setenv("TILE_CACHE_SIZE", "16K")
    for gain in range(8):
        hits(gain=gain)
        assert sum(x.bytes for x in disk_cache.store().list(disk_cache.BINARIES)) <= 16384
    assert len(entries(folder)) <= 4
    assert hits(gain=7) and not hits(gain=0)
    monkeypatch.setenv("TILE_CACHE_SIZE", "lots")
    with pytest.raises(exc.InvalidAPIUsage, match="TILE_CACHE_SIZE"):
        hits()


def test_ctrl_c_ends_the_wait_for_a_lock():
    def work():
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            store.lock(disk_cache.TUNING, name)

    store, name = disk_cache.store(), _C.entry_name("a", "b", "json")
    with store.lock(disk_cache.TUNING, name):
        assert store.lock(disk_cache.TUNING, name, 0.01) is None
        Child(work).result()
    assert store.lock(disk_cache.TUNING, name, 0) is not None


@pytest.mark.parametrize("backend", ["cpu", "sim:sm_90a"])
def test_a_binary_travels_as_bytes(backend):
    loops = tt.kernel(center).bind((X,))._trace({}, backend)
    data = loops.backend.compile(loops.functions[0], loops.configs[0]).to_bytes()
    out = torch.zeros_like(X)
    addresses = [x.data_ptr() for x in (X, out)]
    _C.Binary.from_bytes(data).load().launch(loops.functions[0], addresses, [])
    torch.testing.assert_close(out, X - X.amax(-1, keepdim=True))
    with pytest.raises(RuntimeError, match="cut short"):
        _C.Binary.from_bytes(data[:-1])
