import os

import pytest
from dask.distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from sklearn.tree import DecisionTreeRegressor

from evoens import GEMSClassifier, GEMSRegressor, MLPRegressor, SelfAGPRegressor
from tests.support import mixed, numbers, outputs, quick


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize(
    "model",
    [quick(GEMSClassifier), quick(SelfAGPRegressor), quick(MLPRegressor, n_init=3)],
    ids=["GEMS", "SelfAGP", "restarts"],
)
def test_a_cluster_gives_the_local_model(client, model):
    X, y = mixed(type(model))
    expected = outputs(model.fit(X, y), X)
    assert_array_equal(outputs(model.fit(X, y, executor=client.get_executor()), X), expected)


def test_a_callback_stops_a_fit_on_a_cluster(client):
    X, y = mixed(GEMSRegressor)
    model = quick(GEMSRegressor, n_networks=20, callback=lambda _: True)
    assert model.fit(X, y, executor=client.get_executor()).pool_size_ == 1
    assert model.score(X, y) > 0.1


def test_the_table_travels_a_few_times_and_a_dead_worker_changes_nothing(client, monkeypatch):
    (X, y), externals = numbers(GEMSRegressor, 150), {"tree": DecisionTreeRegressor(random_state=0)}
    model = quick(GEMSRegressor, n_networks=20, cv=5, estimators=externals, keep_pool=True)
    executor, carried = client.get_executor(), []

    def of_all(model):
        return [model.predict(X), *(member.predict(X) for member in model.pool_)]

    expected = of_all(model.fit(X, y))
    assert all(word in repr(model.pool_) for word in ("wide", "ard", "DecisionTree"))
    submit, workers = executor.submit, client.run(os.getpid)

    def counting(function, *arguments):
        carried.append(any(hasattr(argument, "sample") for argument in arguments))
        return submit(function, *arguments)

    def kill_one(progress):
        if (progress.stage, progress.step) == ("pool", 2):
            os.kill(min(workers.values()), 9)

    monkeypatch.setattr(executor, "submit", counting)
    model.set_params(callback=kill_one).fit(X, y, executor=executor)
    assert_array_equal(of_all(model), expected)
    assert min(workers.values()) not in client.run(os.getpid).values()
    assert len(carried) > 100 and 1 <= sum(carried) <= 20
