"""Connection to a Dask scheduler, or to a new local cluster."""

import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager

import dask
from distributed import Client, KilledWorker

from fasttree.cli.io.output import print_notice
from fasttree.dask._compatibility import check_worker_compatibility
from fasttree.dask._executor import start_local_cluster

CONNECT_TIMEOUT_SECONDS = 5


@contextmanager
def connect_to_scheduler(address: str) -> Iterator[Client]:
    """Yield a client. The address "local" starts a cluster that listens only on this machine."""
    with ExitStack() as cleanup:
        # By default Dask converts all object columns to strings, including dates and decimals.
        cleanup.enter_context(dask.config.set({"dataframe.convert-string": False}))
        if address == "local":
            address = cleanup.enter_context(
                start_local_cluster(silence_logs=logging.ERROR)
            ).scheduler_address
        try:
            client = cleanup.enter_context(Client(address, timeout=CONNECT_TIMEOUT_SECONDS))
        except (OSError, ValueError) as error:
            raise ValueError(
                f"No Dask scheduler answers at {address!r} ({error}). "
                "Pass an address such as tcp://HOST:8786, or 'local' to start a local cluster."
            ) from None
        if not client.nthreads():
            print_notice("Waiting for a worker, as the scheduler has none.")
        try:
            check_worker_compatibility(client)
            yield client
        except KeyboardInterrupt:
            logging.disable()  # otherwise each canceled task logs a traceback at exit
            raise
        except (CancelledError, KilledWorker, ModuleNotFoundError, RuntimeError) as error:
            raise ValueError(f"The cluster failed: {error}") from None
