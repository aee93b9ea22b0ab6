"""Times the backward passes that are derived from a user's kernels, beside their peers'.

A time is that of the backward pass alone, and a peak is the memory of both passes. A ratio is the
peer's time over ours, so above 1 means that the derived pass is faster. The peers are the library's
hand-written gradients, torch.compile, FlexAttention and eager PyTorch.
"""

import functools
import traceback
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .arguments import make_parser, select
from .cases import Case, Cases
from .checking import check
from .gradient_cases import PEERS, SIZES, SUBJECTS, Contest, Function
from .peers import running_peers
from .rows import DTYPES, gradient_for
from .timing import Clock
from .training_step import peak_bytes

# On a CPU, FlexAttention has no backward pass.
DEFAULT_PEERS = {"cuda": "hand,compile,flex", "cpu": "hand,eager"}
DEFAULT_SIZES = {"cuda": "small,large", "cpu": "tiny"}


def backward_of(function: Function, case: Case, grad: Tensor) -> Callable[[], Sequence[Tensor]]:
    """Runs the forward pass now."""
    result, leaves = function(*case.inputs), [x for x in case.inputs if x.requires_grad]
    return lambda: torch.autograd.grad(result, leaves, grad, retain_graph=True)


def peak_of(function: Function, case: Case, grad: Tensor, device: str) -> int:
    leaves = [x for x in case.inputs if x.requires_grad]
    return peak_bytes(lambda: torch.autograd.grad(function(*case.inputs), leaves, grad), device)


def measure(contest: Contest, peers: Sequence[str], clock: Clock) -> dict[str, tuple[float, int]]:
    """Seconds and bytes, ours first. A row with none of these peers gets eager PyTorch."""
    case = contest.case
    torch.compiler.reset()
    names = [name for name in peers if name in contest.peers] or ["eager"]
    sides = {"derived": case.ours} | {name: contest.peers[name]() for name in names}
    for x in case.inputs:
        x.requires_grad_(x.is_floating_point())
    with running_peers(case):
        grad = gradient_for(case.ours(*case.inputs))
        ours, *theirs = passes = [backward_of(side, case, grad) for side in sides.values()]
        for peer in theirs:
            check(ours(), peer())
        times = clock.medians(passes)
        peaks = [peak_of(side, case, grad, clock.device) for side in sides.values()]
    return dict(zip(sides, zip(times, peaks)))


def text_of(figures: dict[str, tuple[float, int]]) -> str:
    ours = figures["derived"][0]
    return "\n".join(
        f"  {name:10}{seconds * 1e6:12.1f} us{seconds / ours:7.2f}{peak / 2**20:10.2f} MiB at most"
        for name, (seconds, peak) in figures.items()
    )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = make_parser("benchmarks.gradients", __doc__)
    parser.add_argument("--peers", help=f"some of {','.join(PEERS)}")
    parser.add_argument("--sizes", help=f"some of {','.join(SIZES)}")
    parser.add_argument("--effort", default="none", help="the kernels' autotune_effort")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--verbose", action="store_true", help="show the traceback of a failure")
    options = parser.parse_args(arguments)
    device = options.device
    peers = (options.peers or DEFAULT_PEERS[device]).split(",")
    sizes = (options.sizes or DEFAULT_SIZES[device]).split(",")
    if unknown := (set(peers) - set(PEERS)) | (set(sizes) - set(SIZES)):
        parser.error(f"there is no {min(unknown)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    names = select(parser, list(SUBJECTS), options.rows)

    show = functools.partial(print, flush=True)
    machine = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    show(f"{machine}; PyTorch {torch.__version__}; {DTYPES[device]}")
    clock, cases, status = Clock(device, options.rounds), Cases(device, DTYPES[device]), 0
    for name in names:
        subject = SUBJECTS[name]
        subject.kernel.settings.fallback = "error"  # Or else PyTorch would be timed against itself.
        subject.kernel.settings.autotune_effort = options.effort
        for size in sizes:
            show(f"{name} {'x'.join(map(str, subject.shape(size)))}")
            try:
                show(text_of(measure(subject.contest(cases, size), peers, clock)))
            except Exception as error:
                show(f"  FAILED: {type(error).__name__}: {str(error)[:600]}")
                status = 1
                if options.verbose:
                    traceback.print_exc()
    return status


if __name__ == "__main__":
    raise SystemExit(main())
