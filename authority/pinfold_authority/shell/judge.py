"""The shell analysis as the policy layers use it: `analyse` a line, then match a `ShellPattern` to each command."""

from pinfold_authority.shell.builtins import BUILTINS
from pinfold_authority.shell.commands import Analysis, Command, Redirection
from pinfold_authority.shell.folders import START
from pinfold_authority.shell.limits import MAX_LENGTH, Budget, ShellLimitError
from pinfold_authority.shell.parser import parse
from pinfold_authority.shell.patterns import Match, ShellPattern, sure_operand
from pinfold_authority.shell.syntax import Node, Simple
from pinfold_authority.shell.walker import Walker
from pinfold_authority.shell.words import HOLE

__all__ = ["Analysis", "Command", "Match", "Redirection", "ShellLimitError", "ShellPattern", "analyse", "sure_operand"]


def analyse(line: str) -> Analysis:
    """List what `bash -c line` could run and open. Raises only ShellLimitError."""
    if len(line) > MAX_LENGTH:
        raise ShellLimitError(f"the command is longer than {MAX_LENGTH} characters; put it in a script file")
    budget = Budget()
    walker = Walker(budget, trusting="$(nproc)" in line or "HOME" in line)
    try:
        nodes = parse(line, budget)
        walker.walk(nodes, START)
        if walker.trusting and walker.tampered():
            walker = Walker(Budget(), trusting=False)
            walker.walk(nodes, START)
    except RecursionError:  # scripts within scripts, each of them within the limit
        raise ShellLimitError("the command nests too deeply; split it into simpler ones") from None
    return Analysis(walker.finished_commands(), walker.finished_redirections(), _argv(nodes, line))


def _argv(nodes: list[Node], line: str) -> tuple[str, ...] | None:
    node = nodes[0] if len(nodes) == 1 else None
    if not isinstance(node, Simple) or node.effects or node.assignments or not node.words:
        return None
    if any(word.expands or HOLE in word.shape for word in node.words):
        return None
    # Duplicated descriptors leave no node, and `$"…"` depends on the locale.
    outside = (
        line.count("<") + line.count(">") - sum(word.text.count("<") + word.text.count(">") for word in node.words)
    )
    program = node.words[0].shape
    if outside or '$"' in line or not program or program in BUILTINS or program[0] in "%-":
        return None
    return tuple(word.shape for word in node.words)
