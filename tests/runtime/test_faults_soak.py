"""A short soak. `benchmarks/soak.py` does the long one."""

import pytest

from support.faults import ROOT, printed

pytestmark = [pytest.mark.exhaustive, pytest.mark.timeout(600)]

LEAKY = """
import os, soak
kept, call = [], soak.Calls._call
async def leaky(self, *arguments, **options):
    kept.append(([[], [], []], os.urandom(8192), self.count % 50 or os.dup(0)))
    return await call(self, *arguments, **options)
soak.Calls._call = leaky
soak.main()
"""


def test_nothing_grows_over_thousands_of_calls(workspace):
    (found,) = printed(workspace, ROOT / "benchmarks/soak.py", "--json", "--calls", 3000)
    assert found["grown"] == [] and found["verified"] and len(found["calls"]) == 9


def test_the_soak_sees_a_planted_leak(workspace):
    (found,) = printed(workspace, "-c", LEAKY, "--json", "--calls", 600)
    assert {"Pinfold's memory, KiB", "Pinfold's Python objects", "Pinfold's descriptors"} <= set(found["grown"])
