"""Every target for speed and memory, each measured beside its peers, and then one table of them all."""

import asyncio
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

from harness import print_targets

ROWS = ("calls.warm", "large_tree.measure", "calls.cold", "turns.measure", "verdicts.measure")
ROWS += ("idle.measure", "verifying.measure")


def measure(row):
    module, function = row.split(".")
    return asyncio.run(getattr(import_module(module), function)())


if __name__ == "__main__":
    # A fresh process each, so that no row is measured with another's imports, memory or variables.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        print_targets([target for targets in pool.map(measure, ROWS) for target in targets])
