import threading

import pytest
from numpy.testing import assert_array_equal

from evoens import MLPClassifier, MLPRegressor
from evoens.nn import kernels
from evoens.runtime.run import Run
from evoens.runtime.threads import share
from tests.support import numbers, outputs


def test_idle_threads_take_parts_and_results_keep_their_order():
    meeting = threading.Barrier(2, timeout=20)
    with Run(n_jobs=2):
        results = share(lambda part, worker: (part, worker, meeting.wait()), 4)
    assert [part for part, *_ in results] == [0, 1, 2, 3]
    assert sorted(worker for _, worker, _ in results) == [0, 0, 1, 1]
    assert share(lambda part, worker: worker, 3) == [0, 0, 0]


def test_jobs_that_fill_the_pool_can_still_share_their_work():
    with Run(n_jobs=2) as run:
        results = run.map(lambda _, n: sum(share(lambda part, _: part, n)), None, [(5,)] * 9)
        assert [total for _, total in results] == [10] * 9


def test_a_helpers_failure_reaches_the_caller():
    meeting = threading.Barrier(2, timeout=20)
    with Run(n_jobs=2), pytest.raises(ZeroDivisionError):
        share(lambda part, worker: meeting.wait() / (1 - worker), 2)


@pytest.mark.parametrize(
    ("kind", "options"),
    [(MLPRegressor, {}), (MLPRegressor, {"loss": "huber"}), (MLPClassifier, {})],
)
def test_threads_share_one_networks_rows_and_change_nothing(kind, options, monkeypatch):
    (X, y), threads, original = numbers(kind, 8000), set(), kernels.loss_and_gradient

    def noting(*arguments):
        threads.add(threading.current_thread().name)
        return original(*arguments)

    monkeypatch.setattr(kernels, "loss_and_gradient", noting)
    one, three = (
        kind((16, 12), max_iter=8, n_jobs=n, random_state=0, **options).fit(X, y) for n in (1, 3)
    )
    assert_array_equal(outputs(one, X), outputs(three, X))
    assert len(threads) > 1
