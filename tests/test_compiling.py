import numba

from evoens.compiling import kernel
from tests.support import printed, python

FIT = """
import evoens, numpy as np
from numba.core import event
X = np.random.default_rng(0).normal(size=(60, 2))
with event.install_recorder("numba:compile") as compiled:
    model = evoens.GEMSClassifier(n_networks=3, metric="accuracy", random_state=0)
    model.fit(X, X[:, 0] > 0)
print(len(compiled.buffer) > 0, model.predict_proba(X)[:, 0].sum())
"""


def test_four_processes_share_a_cold_cache_and_the_next_compiles_nothing(tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    cold = [printed(process).split() for process in [python(FIT, env=cache) for _ in range(4)]]
    assert any(compiled == "True" for compiled, _ in cold)
    [result] = {result for _, result in cold}
    assert printed(python(FIT, env=cache)).split() == ["False", result]


def test_kernels_work_without_a_writable_cache_folder(monkeypatch):
    def refuse(self):
        raise PermissionError

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", refuse)

    def double(x):
        return 2 * x

    assert kernel(double)(21) == 42 and kernel(double).stats.cache_path is None
