"""The processes and the lock that let the comparison compile its peers in parallel."""

import fcntl
import functools
import os
import signal
import threading
import time

import pytest

from benchmarks.compare.device_lock import DeviceLock
from benchmarks.compare.pool import Failure, Pool


def task(function, *args):
    return functools.partial(function, *args)


@pytest.fixture
def pool(tmp_path):
    (tmp_path / "device").touch()
    pool = Pool(1, {"GREETING": "hello"}, os.getpid, task(os.stat, tmp_path / "device"))
    yield pool
    pool.close()


def test_a_worker_outlives_an_error_and_has_its_own_variables(pool):
    tasks = [os.getpid, task(int, "x"), os.getpid, task(os.getenv, "GREETING")]
    first, error, second, greeting = dict(pool.run(tasks, 60)).values()
    assert first == second != os.getpid()
    assert error.text.startswith("ValueError: invalid literal")
    assert greeting == "hello" and "GREETING" not in os.environ


def test_tasks_go_on_after_a_crash_and_a_hang(pool):
    tasks = [task(os._exit, 3), task(time.sleep, 600), task(abs, -1)]
    assert dict(pool.run(tasks, 2)) == {
        0: Failure("its process ended with status 3"),
        1: Failure("stopped after 2 s"),
        2: 1,
    }


def test_a_worker_that_cannot_clean_up_is_replaced(pool, tmp_path):
    first = pool.run_one(os.getpid, 60)
    assert pool.run_one(task(os.remove, tmp_path / "device"), 60) is None
    assert pool.run_one(os.getpid, 60) != first


def others_may(path):
    """Whether another worker could now run on the device, and whether it could time."""
    allowed = []
    for mode in (fcntl.LOCK_SH, fcntl.LOCK_EX):
        with path.open() as file:
            try:
                fcntl.flock(file, mode | fcntl.LOCK_NB)
                allowed.append(True)
            except BlockingIOError:
                allowed.append(False)
    return allowed


def test_the_lock_nests_and_waits_for_the_device_before_it_lets_go(tmp_path):
    path, waits = tmp_path / "lock", []
    lock = DeviceLock(path, lambda: waits.append(others_may(path)))
    with lock.shared():
        assert others_may(path) == [True, False]
        with lock.alone(), lock.shared():
            assert others_may(path) == [False, False]
        with lock.free():
            assert others_may(path) == [True, True]
    assert others_may(path) == [True, True]
    assert waits == [[True, False], [False, False], [True, False], [True, False]]
    assert lock.times_alone == 1


def test_waiting_for_the_lock_uses_none_of_the_time_limit(tmp_path):
    lock, left = DeviceLock(tmp_path / "lock", lambda: None), []
    with (tmp_path / "lock").open() as other:
        fcntl.flock(other, fcntl.LOCK_SH)

        def let_go():
            deadline = time.monotonic() + 30
            while signal.getitimer(signal.ITIMER_REAL)[0] and time.monotonic() < deadline:
                time.sleep(0.01)
            left.append(signal.getitimer(signal.ITIMER_REAL)[0])
            fcntl.flock(other, fcntl.LOCK_UN)

        signal.setitimer(signal.ITIMER_REAL, 1000)
        threading.Thread(target=let_go).start()
        with lock.alone():
            left.append(signal.setitimer(signal.ITIMER_REAL, 0)[0])
    assert left[0] == 0 and left[1] > 900
