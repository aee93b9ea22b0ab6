"""Runs the library's operators, forward and backward, under NVIDIA's compute-sanitizer."""

import argparse
import os
import subprocess
import sys

# As the command line spells them. Each operator has aligned sizes with ragged tiles, which take
# TMA and wide accesses, and odd ones. Wide rows and deep, skinny products take clusters.
CALLS = """
add [67,264] [67,264]
add [5,3,37] [37]
swiglu [67,264] [67,264]
swiglu [3,37] [3,37]
softmax [67,264]
softmax [5,1001]
softmax [2,131080]
softmax [3,50257]
rms_norm [67,264] [264]
rms_norm [5,1001] [1001]
layer_norm [67,264] [264] [264]
layer_norm [5,1001] [1001] [1001]
cross_entropy [9,264] i64[9]:264
cross_entropy [2,50257] i64[2]:50257
cumsum [9,264]
cumsum [3,9001]
dropout [67,264] 0.25 7
dropout [3,37] 0.25 7
embedding i64[67]:40 [40,264]
embedding i64[5]:7 [7,37]
rope [2,3,37,64] [37,64] [37,64]
cholesky_update f32[3,37,37] f32[3,37]
matmul [264,392] [392,136]
matmul [37,75] [75,43]
matmul f32[37,72] f32[72,40]
linear [136,392] [264,392] [264] silu
linear [3,4104] [136,4104]
gated_linear [136,200] [136,200] [136,200]
scaled_mm f8[136,400] f8[144,400] f32[136] f32[144]
int4_linear [5,512] u8[72,256]:256 [72,4] 128
grouped_matmul [200,136] [3,136,72] i32[3]:200^
attention [1,2,200,128] [1,1,200,128] [1,1,200,128] causal=True
attention [1,1,75,64] [1,1,331,64] [1,1,331,64]
attention [1,4,1,64] [1,1,2100,64] [1,1,2100,64]
""".strip().splitlines()

WITHOUT_GRADIENT = ("cholesky_update", "grouped_matmul", "int4_linear", "scaled_mm")


def run_operators(calls, device):
    # Not at the top: the process that only starts the sanitizer need not pay for them.
    import torch

    from torch_tile import ops
    from torch_tile._tools.cli.workloads import arguments_for

    for call in calls:
        print(call, flush=True)
        name, *words = call.split()
        args = arguments_for(getattr(ops, name), words, "bf16", torch.device("cpu"))
        args = [each.to(device) if isinstance(each, torch.Tensor) else each for each in args]
        leaves = [each for each in args if torch.is_tensor(each) and each.is_floating_point()]
        for leaf in leaves:
            leaf.requires_grad_(name not in WITHOUT_GRADIENT)
        result = getattr(torch.ops.tile, name)(*args)
        if result.requires_grad:
            result.backward(torch.ones_like(result))
        result.cpu()  # Waits, so that a report follows the line of its call.


def sanitize(tool, arguments):
    options = ["--tool", tool, "--error-exitcode", "1", "--print-limit", "20"]
    options += ["--kernel-name-exclude", "kns=_ZN2at"]  # PyTorch's own.
    if tool == "memcheck":
        options += ["--padding", "256"]
    variables = {
        "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",  # Else a tensor's neighbours are valid memory.
        "TILE_AUTOTUNE_EFFORT": "none",
        "TILE_FALLBACK": "error",
    }
    command = ["compute-sanitizer", *options, sys.executable, __file__, "none", *arguments]
    return subprocess.run(command, env=os.environ | variables).returncode


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=["memcheck", "racecheck", "synccheck", "none"])
    parser.add_argument("operators", nargs="*", help="default: all")
    options = parser.parse_args()
    if options.tool != "none":
        sys.exit(sanitize(options.tool, options.operators))
    wanted = options.operators
    run_operators([call for call in CALLS if not wanted or call.split()[0] in wanted], "cuda")
