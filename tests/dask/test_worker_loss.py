"""Detection of lost workers, on a cluster of more workers than Client.scheduler_info caches."""

import pytest
from distributed import Client

from fasttree.dask._executor import PartitionExecutor, start_local_cluster

WORKER_COUNT = 7


@pytest.fixture
def client():
    with (
        start_local_cluster(
            processes=False, protocol="tcp", n_workers=WORKER_COUNT, threads_per_worker=1
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_only_a_closed_worker_is_reported_as_lost(client, monkeypatch):
    executor, sync = PartitionExecutor(client), client.sync
    executor.require_workers(client.nthreads())

    def sync_then_refresh_cache(*arguments, **keywords):
        """Run the client's periodic callback between each reply and its use."""
        result = sync(*arguments, **keywords)
        sync(client._update_scheduler_info)
        return result

    with monkeypatch.context() as patch:
        patch.setattr(client, "sync", sync_then_refresh_cache)
        assert len(executor.get_worker_resources()[0]) == WORKER_COUNT
        assert not executor.has_lost_worker()
    client.retire_workers(list(client.nthreads())[-1:])
    assert executor.has_lost_worker()


def test_closed_client_is_not_reported_as_a_lost_worker(client):
    executor = PartitionExecutor(client)
    executor.require_workers(client.nthreads())
    client.close()
    assert not executor.has_lost_worker()
    with pytest.raises(ConnectionError, match="not connected to a scheduler"):
        executor.require_workers([])
