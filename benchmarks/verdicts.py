"""The verdict on a shell line under 1,000 rules, beside a bare spawn. Each line is new, so no cache helps."""

import asyncio
import itertools
import json
import statistics

from harness import Target, medians, print_table, print_targets, scratch_repository, spawner

from pinfold.gate.governance import Governance
from pinfold_authority.verdicts import strictest

LINES = {
    "pytest -q tests/test_N.py": "allow",
    "git push --force origin topic-N": "deny",
    "git add -A && git commit -m 'Fix case N'": "allow",
    "grep -rn 'name_N' src | head -n 20": "allow",
    "cd web && npm run build-N 2>&1 | tail -n 5": "ask",
}
PROGRAMS = ["git", "npm", "pytest", "grep", "docker", "kubectl", "cargo", "make", *(f"tool{n}" for n in range(42))]


def policy_text():
    """Twenty rules for each of fifty programs, the lines' own among them."""
    rules = {"allow": ["pytest", "git add", "git commit", "grep", "head", "tail"], "deny": ["git push --force"]}
    for number in range(1000 - sum(map(len, rules.values()))):
        verdict = ("allow", "ask", "deny")[number % 3]
        rules.setdefault(verdict, []).append(f"{PROGRAMS[number % 50]} task{number}" + " --all" * (number % 4 == 0))
    return '[shell]\ndefault = "ask"\n' + "".join(f"{name} = {json.dumps(each)}\n" for name, each in rules.items())


def judging(governance, line, expected):
    authority, numbers = governance.authority, itertools.count()

    def judge():
        decisions = authority.judge("shell", line.replace("N", str(next(numbers))), governance.resolve)
        assert strictest(decisions).verdict == expected, decisions

    return judge


async def measure():
    with scratch_repository() as workspace:
        (policy := workspace.parent / "policy.toml").write_text(policy_text())
        governance = Governance(workspace, [policy])
        works = {"`" + line.replace("|", r"\|") + "`": judging(governance, line, LINES[line]) for line in LINES}
        seconds = await medians({"bare spawn": spawner("/usr/bin/true"), **works}, 1000)
    print_table(seconds, "bare spawn")
    typical = statistics.median(seconds[name] for name in works)
    return [Target("Verdict on the median line, 1,000 rules", typical / seconds["bare spawn"], 0.1, "times a spawn")]


if __name__ == "__main__":
    print_targets(asyncio.run(measure()))
