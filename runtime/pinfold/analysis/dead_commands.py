"""Shell rules that can open nothing, whatever the other rules say."""

from pinfold.analysis.problems import Problem
from pinfold_authority.builtin import PRIVILEGE_COMMANDS
from pinfold_authority.policy import Rule
from pinfold_authority.shell.judge import ShellPattern
from pinfold_authority.verdicts import Verdict

_UNREADABLE = ("source", ".", "eval")


def dead_command(rule: Rule) -> Problem | None:
    """`rule` allows or asks."""
    program = ShellPattern(rule.match).program
    if program in PRIVILEGE_COMMANDS:
        return Problem("dead-rule", "privilege commands are always denied", "use host.exec, and remove the rule")
    if program in _UNREADABLE and rule.verdict is Verdict.ALLOW:
        message = f"what `{program}` runs cannot be read beforehand, so no allow rule keeps it from asking"
        return Problem("dead-rule", message, "allow programs by their paths instead, as in .venv/bin/pytest")
    return None
