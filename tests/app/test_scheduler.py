from threading import Event, RLock

import pytest

from candlecast import progress
from candlecast.app.scheduler import Job, Scheduler


class Work:
    """Records the names of the jobs that start. Each blocks until `release` is set, and can then be interrupted."""

    def __init__(self):
        self.jobs, self.started_names, self.release = [], [], Event()
        self.scheduler = Scheduler(lambda: self.jobs, RLock())

    def set_jobs(self, *names, inputs=0, is_preemptible=False):
        self.jobs = [Job(name, inputs, name, lambda name=name: self._run(name), is_preemptible) for name in names]
        self.scheduler.notify()

    def finish(self):
        self.release.set()
        assert self.scheduler.wait_until_idle(60)
        return self.started_names

    def _run(self, name):
        self.started_names.append(name)
        self.release.wait()
        with progress.open_bar("Fitting", 2):
            return name


@pytest.mark.parametrize(("is_preemptible", "expected"), [(True, ["b", "a", "b"]), (False, ["b", "a"])])
def test_earlier_job_interrupts_only_preemptible_job(is_preemptible, expected):
    work = Work()
    work.set_jobs("b", is_preemptible=is_preemptible)
    work.set_jobs("a", "b", is_preemptible=is_preemptible)
    assert work.finish() == expected


@pytest.mark.parametrize(("inputs", "expected"), [(0, ["a"]), (1, ["a", "a"])])
def test_job_restarts_only_for_other_inputs(inputs, expected):
    work = Work()
    work.set_jobs("a")
    work.set_jobs("a", inputs=inputs)
    assert work.finish() == expected
    assert work.scheduler.results["a"] == (inputs, "a")


def test_cancelled_job_runs_again_only_on_retry():
    work = Work()
    work.set_jobs("a", "b")
    work.scheduler.cancel()
    assert work.finish() == ["a", "b"]
    assert str(work.scheduler.get_failure("a", 0)) == "Cancelled."
    work.scheduler.retry("a")
    assert work.finish() == ["a", "b", "a"]
