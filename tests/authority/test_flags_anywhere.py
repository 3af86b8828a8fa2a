"""A flag's spellings depend on the subcommand, which a pattern may leave out or name last."""

import pytest

from pinfold_authority.shell.judge import analyse
from pinfold_authority.shell.patterns import Match, ShellPattern


@pytest.mark.parametrize(
    ("pattern", "line", "match"),
    [
        ("git --force", "git push --force", Match.YES),
        ("git --force", "git push -f", Match.YES),
        ("git --force", "git push origin +main", Match.YES),
        ("git --force", "git branch -D x", Match.YES),
        ("git --force push", "git push origin -f", Match.YES),
        ("git push --force", "git --force push", Match.YES),
        ("git --no-verify", "git commit -n", Match.YES),
        ("docker --volume=/:/host", "docker run -v /:/host x", Match.YES),
        ("git push --force", 'git p"$x" --force', Match.MAYBE),
        ("git --force", "git push", Match.NO),
        ("git --force", "git config -f file x", Match.NO),
        ("git --no-verify", "git push -n", Match.NO),
        ("git branch --force", "git -C x branch", Match.NO),
    ],
)
def test_a_flag_matches_wherever_it_stands(pattern, line, match):
    assert ShellPattern(pattern).broadly(analyse(line).commands[0]) is match
