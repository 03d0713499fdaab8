import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import semiring_hmm as sh

MODEL = sh.HMM.from_arrays([0.6, 0.4], [[0.9, 0.1], [0.2, 0.8]], sh.Gaussian([0, 3], [1, 2]))


# A lambda is pickled by value, so the workers need not import this module.
load_part = lambda part: [s.observations for s in MODEL.sample_many(3, 20, seed=part)]  # noqa: E731
DATA = [sequence for part in range(4) for sequence in load_part(part)]


def assert_fits_close(first, second):
    assert_allclose(first.log_likelihoods, second.log_likelihoods, rtol=1e-12)
    assert_allclose(first.model.graph.weights, second.model.graph.weights, rtol=1e-9)
    assert_allclose(first.model.family.means, second.model.family.means, rtol=1e-9)


def make_process_pool(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, make_process_pool])
def test_steps_and_restarts_give_the_local_result(pool):
    options = {"restarts": 3, "max_iter": 3, "tol": None}
    with pool(2) as executor:
        stepped = sh.baum_welch(MODEL, DATA, 3, None, executor=executor)
        restarted = sh.fit(DATA, 2, sh.Gaussian, executor=executor, **options)
    assert_fits_close(stepped, sh.baum_welch(MODEL, DATA, 3, None))
    assert_fits_close(restarted, sh.fit(DATA, 2, sh.Gaussian, **options))


def test_result_is_independent_of_the_worker_count(compiled):
    def train(count):
        with ThreadPoolExecutor(count) as executor:
            return sh.baum_welch(MODEL, DATA, 3, None, executor=executor).model

    assert_array_equal(train(1).graph.weights, train(3).graph.weights)


def test_dask_client_keeps_the_data_and_survives_worker_loss():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        workers = sorted(client.nthreads())
        futures = [
            client.submit(load_part, part, workers=[workers[part % 2]], allow_other_workers=True)
            for part in range(4)
        ]
        distributed.wait(futures)
        killed = []

        def kill_worker(fit):
            if fit.n_iter == 2:
                killed.append(client.who_has(futures[:1])[futures[0].key][0])
                psutil.Process(client.run(os.getpid)[killed[0]]).kill()

        duplicated = sh.baum_welch(MODEL, sh.Shards([DATA] * 2), 1, executor=client)
        assert_fits_close(duplicated, sh.baum_welch(MODEL, DATA * 2, 1))
        shards, executor = sh.Shards(futures), client
        fit = sh.baum_welch(MODEL, shards, 5, None, executor=executor, callback=kill_worker)
        assert killed[0] not in client.nthreads()
        assert all(client.who_has(futures).values())
    assert_fits_close(fit, sh.baum_welch(MODEL, DATA, 5, None))
