"""Where each rule and setting of the policy files in use is written."""

import tomllib
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from pinfold.settings.policy_files import Layers
from pinfold_authority.policy import Policy, Rule
from pinfold_authority.toml_lines import Where, lines_of


class Source(NamedTuple):
    policy: Policy
    is_ceiling: bool
    document: dict[str, Any]
    lines: dict[Where, int]

    def line(self, *where: str | int) -> int:
        """The line of an item, or failing that of its nearest parent."""
        return next((self.lines[where[:n]] for n in range(len(where), 0, -1) if where[:n] in self.lines), 1)

    def rules(self) -> Iterator[tuple[Rule, int]]:
        """Each rule with its line. A policy keeps the entries of a list in their order."""
        counts: Counter[tuple[str, str]] = Counter()
        for rule in self.policy.rules:
            if rule.preset:
                yield rule, self.line(rule.kind, "presets", self.document[rule.kind]["presets"].index(rule.preset))
            else:
                key = (rule.kind, rule.verdict.value)
                yield rule, self.line(*key, counts[key])
                counts[key] += 1


def sources_of(layers: Layers) -> list[Source]:
    """The grant files, then the ceilings."""
    return [
        Source(policy, is_ceiling, tomllib.loads(layers.texts[policy.name]), lines_of(layers.texts[policy.name]))
        for is_ceiling, policies in ((False, layers.grants), (True, layers.ceilings))
        for policy in policies
    ]
