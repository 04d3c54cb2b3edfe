import threading
from types import SimpleNamespace

import pytest

from extender.engine import workers
from tests.support.waiting import until


@pytest.mark.parametrize(("share", "seconds", "started"), [(0.1, 1, 2), (1.0, 1, 1), (1.0, 4, 2)])
def test_slow_tasks_get_more_threads_only_late_while_the_process_is_busy(monkeypatch, share, seconds, started):
    clocks = SimpleNamespace(now=0, monotonic=lambda: clocks.now, process_time=lambda: clocks.now * share)
    monkeypatch.setattr(workers, "time", clocks)
    monkeypatch.setattr(workers, "MOST_TASKS", 1)
    timers, running, released = [], [], threading.Event()
    pool = workers.Workers(lambda _, task: timers.append(task))
    for _ in range(2):
        pool.submit(lambda: running.append(released) or released.wait())
    until(lambda: running)
    clocks.now = seconds
    timers.pop()()
    assert len(pool._turns) == started
    released.set()
    assert pool.close(deadline=60) == 0
    assert len(running) == 2
