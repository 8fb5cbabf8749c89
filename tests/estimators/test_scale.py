import itertools
import signal
import socket
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import ppl_mixtures as ppm
from ppl_mixtures.fitting import e_step, rows
from ppl_mixtures.parallel import chunks
from ppl_mixtures.search import fit as fitting
from tests.simulation import separated


def test_a_memory_map_is_streamed(tmp_path, monkeypatch):
    truth, *_ = separated(0, 2, 32, flat=True)
    x = truth.draw(20_000, np.random.default_rng(0))[0].astype(np.float32)
    mapped = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (40 * len(x), 32))
    mapped.reshape(40, -1, 32)[:] = x
    expected = ppm.NestedDirichletMixture(2, tree="flat", prior=None, random_state=0).fit(x)
    monkeypatch.setattr(rows, "MAPPED_CACHE_CELLS", 10**6)
    tracemalloc.start()
    fit = ppm.NestedDirichletMixture(2, tree="flat", prior=None, random_state=0).fit(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * mapped.nbytes
    np.testing.assert_allclose(fit.concentration_, expected.concentration_, rtol=1e-4)


def test_an_interrupt_stops_a_pass_and_restores_the_threads(monkeypatch, request):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores the signal.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    x, calls = np.random.default_rng(0).dirichlet([3, 4, 5], 400_000), itertools.count()
    before, chunk_sums = threadpool_info(), e_step._chunk_sums

    def interrupted(family, chunk, *arguments):
        if len(chunk.weights) == chunks.CHUNK_ROWS[1] and next(calls) == 2:
            signal.raise_signal(signal.SIGINT)
        return chunk_sums(family, chunk, *arguments)

    monkeypatch.setattr(e_step, "_chunk_sums", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ppm.NestedDirichletMixture(1, tree="flat").fit(x)
    assert next(calls) < len(x) / chunks.CHUNK_ROWS[1]
    after = threadpool_info()
    assert all(library in after for library in before)


@pytest.mark.parametrize("processes", [1, 2], ids=["two devices", "two processes"])
def test_sharded_rows_give_the_one_process_answer(tmp_path, monkeypatch, processes):
    x = separated(1, 3, 6)[0].draw(6000, np.random.default_rng(0))[0][:5000].astype(np.float32)
    x[1000:2500] = np.nan  # Empty rows pad the shorter shard.
    np.save(tmp_path / "x.npy", x)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "tests.estimators.sharded_worker", tmp_path, str(processes)]
    workers = [
        subprocess.Popen(
            [*command, str(rank), str(port)], cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True
        )
        for rank in range(processes)
    ]
    try:
        monkeypatch.setattr(fitting, "SAMPLE_ROWS", 1000)
        expected = ppm.NestedDirichletMixture(random_state=0).fit(x)
        outputs = [worker.communicate(timeout=180)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()

    for rank in range(processes):
        fit = ppm.load(tmp_path / f"fit{rank}.json")
        assert (fit.n_components_, fit.tree_) == (3, expected.tree_)
        np.testing.assert_allclose(fit.concentration_, expected.concentration_, rtol=1e-6)
    if processes == 2:
        assert "bad input: Process 1 could not use its rows" in outputs[0]
        assert "-1 at row 3" in outputs[1]
        assert "lost worker" in outputs[0]
    np.testing.assert_allclose(
        fit.set_params(warm_start=True).fit(x).concentration_, expected.concentration_, rtol=1e-3
    )
