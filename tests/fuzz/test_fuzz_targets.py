"""Each fuzz target holds on its seeds, and on damaged copies of them. `scripts/fuzz` searches much further."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz.bench import NAMES, Bench, load
from fuzz.mutation import mutated


@pytest.mark.parametrize("name", NAMES)
def test_a_target_keeps_its_laws(name, workspace):
    target = load(name)

    @settings(max_examples=15)
    @given(st.integers(0, 2**32), st.binary(max_size=40))
    def damaged(number, noise):
        dice = random.Random(number)
        target.check(noise, bench)
        for seed in dice.choices(target.SEEDS, k=4):
            target.check(mutated(seed, target, dice), bench)

    with Bench(workspace) as bench:
        for seed in target.SEEDS:
            target.check(seed, bench)
        damaged()
