import pickle
import signal
import threading
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from evoens import GEMSRegressor, MLPRegressor, blend
from evoens.runtime import threads as blas
from evoens.runtime.run import Run
from evoens.stacking.learner import Learner
from evoens.stacking.small_networks import ConfigTemplate
from tests.support import numbers, outputs, python, quick


def with_jobs(kind, **parameters):
    restarts = {"n_init": 3} if kind.__name__.startswith("MLP") else {}
    return quick(kind, **restarts | parameters)


def blas_threads():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


def test_the_same_seed_gives_the_same_model_however_it_is_run(kind, capsys):
    X, y = numbers(kind)
    state = np.random.get_state()[1].copy(), np.random.get_state()[2]
    expected = outputs(with_jobs(kind).fit(X, y), X)
    with ThreadPoolExecutor(3) as pool:
        fits = list(pool.map(lambda n_jobs: with_jobs(kind, n_jobs=n_jobs).fit(X, y), [1, 3, -1]))
        fits.append(with_jobs(kind).fit(X, y, executor=pool))
    for model in fits:
        assert_array_equal(outputs(model, X), expected)
    assert not np.array_equal(outputs(with_jobs(kind, random_state=None).fit(X, y), X), expected)
    assert (np.random.get_state()[1] == state[0]).all() and np.random.get_state()[2] == state[1]
    assert capsys.readouterr() == ("", "")


def test_blas_has_one_thread_during_a_fit_and_the_users_setting_after():
    X, y = numbers(GEMSRegressor)
    quick(GEMSRegressor).fit(X, y)
    during, before = set(), blas_threads()

    def fit(generations):
        watch = {"callback": lambda _: during.update(blas_threads()), "patience": None}
        quick(GEMSRegressor, generations=generations, **watch).fit(X, y)

    with threadpool_limits(3):
        fit(2)
        assert blas_threads() == {3}
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(fit, [1, 20, 40]))
    assert during == {1} and blas_threads() == before


def test_blas_has_one_thread_also_when_another_thread_holds_a_limit():
    during = set()
    model = quick(MLPRegressor, callback=lambda _: during.update(blas_threads()))
    model.fit(*numbers(MLPRegressor))
    with threadpool_limits(3), ThreadPoolExecutor(1) as pool:
        pool.submit(model.fit, *numbers(MLPRegressor)).result()
        assert during == {1} and blas_threads() == {3}


class PerThreadBlas(threading.local):
    """A library whose limit holds only for the thread that sets it, as with OpenMP."""

    internal_api, num_threads = "blis", 4

    def set_num_threads(self, limit):
        self.num_threads = limit


def test_a_limit_for_one_thread_returns_though_another_thread_leaves_last(monkeypatch):
    library, inside, may_leave = PerThreadBlas(), threading.Event(), threading.Event()
    monkeypatch.setattr(blas, "_libraries", lambda: [library])

    def other():
        with blas.single_blas_thread():
            inside.set()
            may_leave.wait(20)
        return library.num_threads

    library.set_num_threads(3)
    with ThreadPoolExecutor(1) as pool:
        with blas.single_blas_thread():
            afterwards = pool.submit(other)
            inside.wait(20)
            during = library.num_threads
        may_leave.set()
    assert (during, library.num_threads, afterwards.result()) == (1, 3, 4)


def test_a_fit_in_a_thread_outlives_the_main_thread():
    code = """
import threading, evoens
def fit():
    threading.main_thread().join()
    X, y = [[k] for k in range(40)], range(40)
    for model in (
        evoens.MLPRegressor(2),
        evoens.GEMSRegressor(n_networks=3, cv=2, generations=2),
        evoens.SelfAGPRegressor(population_size=4, generations=1, n_runs=1),
    ):
        print(model.set_params(random_state=0).fit(X, y).score(X, y) > 0.9)
threading.Thread(target=fit).start()
"""
    out, errors = python(code).communicate(timeout=300)
    assert out.split() == ["True"] * 3, errors


@pytest.mark.parametrize("max_time", [1e-9, 30])
def test_a_time_limit_ends_the_work_and_leaves_a_usable_model(kind, max_time, monkeypatch):
    X, y = numbers(kind)
    endless = {name: 10**6 for name in ("generations", "max_iter") if name in kind().get_params()}
    endless |= {"patience": None} if "patience" in kind().get_params() else {}
    clock = count()
    monkeypatch.setattr("evoens.runtime.run.now", lambda: next(clock) * 0.1)
    model = quick(kind, max_time=max_time, **endless).fit(X, y)
    assert next(clock) < max_time / 0.1 + 200
    assert np.isfinite(outputs(model, X)).all() and model.summary()
    assert model.score(X, y) > 0.8
    assert max_time > 1 or "cut short" in model.summary()


def test_a_callback_sees_each_step_and_can_stop_the_run(kind):
    X, y = numbers(kind)
    seen = []
    model = quick(kind, callback=lambda progress: seen.append(progress) or len(seen) == 2).fit(X, y)
    assert len(seen) == 2 and seen[0].step == 1 and np.isfinite(seen[0].loss)
    assert model.score(X, y) > 0.1


class Stalling(Executor):
    """Runs copies of the jobs, as another process would, but only the first `count` of them."""

    def __init__(self, count):
        self.count, self.stalled = count, []

    def submit(self, function, *arguments):
        future, self.count = Future(), self.count - 1
        if self.count >= 0 or function.__name__ == "_forget":
            future.set_result(function(*pickle.loads(pickle.dumps(arguments))))
        else:
            self.stalled.append(future)
        return future


def test_a_callback_stops_a_fit_without_waiting_for_the_executor(kind, monkeypatch):
    def never_stalled(futures):
        yield from (future for future in futures if future.done())
        assert all(future.done() for future in futures), "The fit waits for a stalled job."

    monkeypatch.setattr("evoens.runtime.run.as_completed", never_stalled)
    (X, y), unhurried, first_step = numbers(kind), Stalling(10**6), []
    note = {"callback": lambda _: first_step.append(10**6 - unhurried.count)}
    with_jobs(kind, **note).fit(X, y, executor=unhurried)
    # The linear model takes one job for each fold; SelfAGP reports after a whole generation.
    executor = Stalling({"MLP": 5, "GEM": 2, "Sel": first_step[0]}[kind.__name__[:3]])
    model = with_jobs(kind, callback=lambda _: True)
    expected = outputs(model.fit(X, y), X)
    assert_array_equal(outputs(model.fit(X, y, executor=executor), X), expected)
    assert all(future.cancelled() for future in executor.stalled) and model.score(X, y) > 0.1


def test_a_callback_sees_each_generation_of_a_blend():
    members, seen = np.random.default_rng(0).normal(size=(5, 50)), []
    mix = blend(members, members.mean(axis=0), generations=7, callback=seen.append)
    assert [progress.step for progress in seen] == list(range(1, 8)) and len(
        mix.history_["loss"]
    ) == 7


@pytest.fixture
def keyboard():
    """A process that was started in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("keyboard")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_leaves_no_thread_and_the_old_model(kind, n_jobs):
    X, y = numbers(kind)
    model = with_jobs(kind, n_jobs=n_jobs).fit(X, y)
    before, threads = outputs(model, X), threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callback=lambda _: signal.raise_signal(signal.SIGINT)).fit(X, 1 - y)
    with pytest.raises(ValueError, match="infinity"):
        model.fit(np.full((80, 5), np.inf), y)
    assert threading.active_count() == threads
    assert_array_equal(outputs(model, X), before)


def test_a_network_that_diverges_just_loses(monkeypatch):
    class Exploding(Learner):
        def fit(self, data, fold, rng, deadline):
            return lambda table: 1e300 * table[:1]

    portfolio = ConfigTemplate("robust", "ard"), Exploding()
    monkeypatch.setattr("evoens.gems.algorithm.PORTFOLIO", portfolio)
    X, y = numbers(GEMSRegressor)
    model = quick(GEMSRegressor, n_networks=3).fit(X, y)
    assert model.pool_size_ == 2 and model.score(X, y) > 0.95


def test_verbose_shows_each_stage_with_its_best_loss(capsys):
    quick(GEMSRegressor, verbose=True).fit(*numbers(GEMSRegressor))
    quick(MLPRegressor, verbose=True).fit(*numbers(MLPRegressor))
    shown = capsys.readouterr().err
    assert all(word in shown for word in ("pool", "evolution", "refit", "training", "best loss"))


@pytest.mark.parametrize(("n_jobs", "brief"), [(1, False), (3, True), (3, False)])
def test_lone_and_brief_jobs_run_on_the_callers_thread(n_jobs, brief):
    with Run(2) as run:
        threads = dict(run.map(lambda _: threading.get_ident(), None, [()] * n_jobs, brief))
    assert (threading.get_ident() in threads.values()) == (brief or n_jobs == 1)
