"""Forked processes, which start at once since PyTorch is already imported."""

import json
import os
import resource
import signal
import traceback
import warnings
from pathlib import Path

import torch


class Child:
    """Runs `work` in a forked process. What it returns must suit JSON."""

    def __init__(self, work):
        self._reading, writing = os.pipe()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Of forking beside threads.
            self._id = os.fork()
        if self._id != 0:
            os.close(writing)
            return
        try:
            signal.alarm(120)
            torch.set_num_threads(1)  # The parent's pool of threads is not here.
            os.write(writing, json.dumps(work()).encode())
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def wait(self):
        """The exit code, or minus the signal, and what the process wrote."""
        with open(self._reading, "rb") as pipe:
            output = pipe.read()
        return os.waitstatus_to_exitcode(os.waitpid(self._id, 0)[1]), output

    def result(self):
        code, output = self.wait()
        assert code == 0
        return json.loads(output)


def cap_memory(more):
    """Lets the process map only this many bytes more than it has."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    resource.setrlimit(
        resource.RLIMIT_AS, (mapped + more, resource.getrlimit(resource.RLIMIT_AS)[1])
    )
