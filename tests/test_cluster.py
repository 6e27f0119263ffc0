"""A Dask cluster on loopback gives the serial results."""

import os
import sys
from concurrent.futures import Executor

import numpy as np
import pytest

import intone
from intone import IntoneError
from intone.cli import cluster

from support.commands import cli
from support.networks import Net
from support.transformers import encoder, padded, sentences

distributed = pytest.importorskip("distributed")

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Its workers live in a folder of their own, so a relative path leads them nowhere."""
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, local_directory=tmp_path_factory.mktemp("dask"), **LOOPBACK
        ) as own,
        distributed.Client(own, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def job(tmp_path, monkeypatch):
    """In the current folder, which is not the workers'."""
    monkeypatch.chdir(tmp_path)
    net = Net(tmp_path / "model.onnx")
    x = net.Relu(net.conv(net.input(["batch", 3, 12, 12]), 3, 4, strides=[4, 4]))
    net.save(net.Softmax(net.MatMul(net.Flatten(x), net.weights(10, 36).T)))
    np.savez("data.npz", x=net.normal(200, 3, 12, 12), labels=np.arange(200) % 10)
    return net


def saved(model, path):
    model.save(path)
    return path.read_bytes()


def test_the_commands_give_the_serial_results(client, job, tmp_path, capsys):
    remote = "--scheduler", client.scheduler.address
    quantize = (
        "quantize",
        "model.onnx",
        "--data",
        "data.npz",
        "--cut",
        job.nodes[-2].output[0],
        "--tail",
        "t.onnx",
    )
    evaluate = (
        "eval",
        "model.intone",
        "--against",
        "model.onnx",
        "--data",
        "data.npz",
        "--tail",
        "t.onnx",
        "--json",
    )
    serial = cli(capsys, *quantize), (tmp_path / "model.intone").read_bytes(), cli(capsys, *evaluate)
    with distributed.get_task_stream(client) as stream:
        made = cli(capsys, *quantize, *remote), (tmp_path / "model.intone").read_bytes()
        assert (*made, cli(capsys, *evaluate, *remote)) == serial
    assert len(stream.data) >= 2 * (200 // 32) + 200 // 16


def test_padded_sequences_give_the_serial_results(client, net, tmp_path):
    samples, executor = (
        [padded(own, 12) for own in sentences([3, 9, 12, 12, 5, 9, 7, 8])],
        client.get_executor(),
    )
    serial = net.quantize(encoder(net), samples=samples, pooling="mean")
    remote = intone.quantize(net.path, samples, pooling="mean", executor=executor)
    assert saved(remote, tmp_path / "a") == saved(serial, tmp_path / "b")


def test_a_users_error_comes_back_as_it_is(client, job):
    samples = [np.ones((3, 12, 12)), np.full((3, 12, 12), 3e38)]
    with pytest.raises(
        IntoneError, match=r'^the float model gives NaN or infinity at node ".*" for sample 1'
    ):
        intone.quantize("model.onnx", samples, executor=client.get_executor())


class Killing(Executor):
    """Kills the worker that first takes the sixth task, before it can hand in the result."""

    def __init__(self, client, mark):
        self.executor, self.mark, self.count = client.get_executor(pure=False), mark, 0

    def submit(self, call):
        mark, self.count = self.mark, self.count + 1

        def fatal():
            result = call()
            if not mark.exists():
                mark.touch()
                os._exit(9)
            return result

        return self.executor.submit(fatal if self.count == 6 else call)


def test_a_worker_may_die(client, job, tmp_path):
    serial, before = intone.quantize("model.onnx", "data.npz"), set(client.run(os.getpid).values())
    remote = intone.quantize("model.onnx", "data.npz", executor=Killing(client, tmp_path / "first"))
    assert saved(remote, tmp_path / "a") == saved(serial, tmp_path / "b")
    client.wait_for_workers(2)
    result = intone.evaluate(serial, "model.onnx", "data.npz", executor=Killing(client, tmp_path / "second"))
    assert result == intone.evaluate(serial, "model.onnx", "data.npz")
    assert (tmp_path / "first").exists() and (tmp_path / "second").exists()
    assert before - set(client.run(os.getpid).values())


@pytest.mark.parametrize("is_command", [False, True])
def test_a_run_ends_when_all_its_workers_die(job, capsys, monkeypatch, is_command):
    monkeypatch.setattr("intone.core.parallel._PATIENCE_SECONDS", 2)
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", **LOOPBACK
        ) as doomed,
        distributed.Client(doomed, set_as_default=False) as client,
    ):
        submit = distributed.cfexecutor.ClientExecutor.submit

        def submit_to_the_dead(executor, call):
            doomed.sync(doomed.workers[0].close)
            return submit(executor, call)

        monkeypatch.setattr(distributed.cfexecutor.ClientExecutor, "submit", submit_to_the_dead)
        if is_command:
            words = "quantize", "model.onnx", "--data", "data.npz", "--scheduler", doomed.scheduler_address
            assert "has had no workers for 2 seconds" in cli(capsys, *words, status=2)
        else:
            with pytest.raises(IntoneError, match="has had no workers for 2 seconds"):
                intone.quantize("model.onnx", "data.npz", executor=client.get_executor())


def test_a_cluster_that_cannot_work_is_explained(client, job, capsys, monkeypatch):
    monkeypatch.setattr(cluster, "_PATIENCE_SECONDS", 1)
    words = "quantize", "model.onnx", "--data", "data.npz", "--scheduler"
    with distributed.LocalCluster(n_workers=0, **LOOPBACK) as empty:
        address = empty.scheduler_address
        assert "has no workers" in cli(capsys, *words, address, status=2)
    assert "no Dask scheduler answers" in cli(capsys, *words, address, status=2)
    monkeypatch.setattr(cluster, "__version__", "99")
    assert "same version of intone, 99" in cli(capsys, *words, client.scheduler.address, status=2)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "intone[dask]" in cli(capsys, *words, address, status=2)
