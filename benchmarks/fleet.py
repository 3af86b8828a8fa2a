"""What a fleet adds to a job: the same staged `true`, run locally, with a checkout, and through Temporal.

The server is Temporal's development server on its database file. It, the worker and the client share this machine.
"""

import argparse
import asyncio
import itertools
import os
import sys
import time
from pathlib import Path

from harness import medians, print_table, scratch_repository

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.fleet import NO_SERVER, Origin, Pool, Temporal, find_temporal


async def measure(pool, rounds):
    import psutil

    from pinfold.fleet.checkout import check_out, workspace_in
    from pinfold.fleet.client import FleetClient
    from pinfold.fleet.connection import connect
    from pinfold.fleet.entries import Order
    from pinfold.fleet.workflow import WORKFLOW_PREFIX
    from pinfold.gate.queue import Queue
    from pinfold.jobs import operations
    from pinfold.jobs.attempt import Attempt
    from pinfold.settings.fleet import load_fleet

    fleet, numbers, handles = load_fleet(), itertools.count(), []
    client = await connect(fleet)
    jobs, order = FleetClient(fleet, client), Order(repository=pool.origin.url, revision="main", command=["true"])
    (grants := pool.folder / "grants.toml").write_text(f'net.allow = ["{pool.origin.address}"]')

    async def locally(workspace=pool.origin.source):
        operations.submit({"workspace": str(workspace), "command": ["true"], "staged": True}, wake=False)
        with Queue() as queue:
            lease = queue.claim([""])
            assert (await Attempt(queue, lease.item).run()).state == "succeeded"
            lease.release()

    async def with_checkout():
        folder = pool.folder / f"checkout-{next(numbers)}"
        await check_out(order.repository, "main", folder, fleet._replace(policies=[grants]), os.urandom(6).hex())
        await locally(workspace_in(folder))

    async def on_the_fleet():
        handles.append(client.get_workflow_handle(WORKFLOW_PREFIX + (await jobs.submit(order))["id"]))
        await handles[-1].result()

    works = {"local job": locally, "checkout and local job": with_checkout, "fleet job": on_the_fleet}
    seconds = await medians(works, rounds, warm_up=3)
    print_table(seconds, "local job")
    print(f"Temporal and signing add {(seconds['fleet job'] - seconds['checkout and local job']) * 1000:.0f} ms.")

    server = psutil.Process(pool.server.pid)
    before, began = sum(server.cpu_times()[:2]), time.monotonic()
    await asyncio.gather(*(on_the_fleet() for _ in range(rounds)))
    used, rate = (sum(server.cpu_times()[:2]) - before) / rounds, rounds / (time.monotonic() - began)
    print(
        f"{rounds} at once, on four slots: {rate:.1f} jobs a second, and {used * 1000:.0f} ms of the server's CPU each."
    )
    for handle in handles:
        assert (await jobs.show(handle.id.removeprefix(WORKFLOW_PREFIX)))["state"] == "succeeded"
    about = (await handles[-1].describe()).raw_description.workflow_execution_info
    sizes = f"{about.history_length} events, {about.history_size_bytes / 1000:.1f} kB"
    print(f"A job's history: {sizes}, {about.state_transition_count} state transitions.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    rounds = parser.parse_args().rounds
    if not find_temporal():
        sys.exit(NO_SERVER)
    with scratch_repository() as workspace:
        folder = workspace.parent
        with Temporal(folder, durable=True) as server, Origin(folder) as origin:
            pool = Pool(folder, server, origin)
            try:
                pool.hosts[0].start()
                with pool.alice.acting():
                    asyncio.run(measure(pool, rounds))
            finally:
                pool.hosts[0].kill()


if __name__ == "__main__":
    main()
