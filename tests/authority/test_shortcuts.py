"""Rules that are passed over for speed could not have changed a decision."""

import json
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold_authority import path_rules, shell_rules
from support.policies import FACTS, authority, resolver

W = FACTS.workspace
LINKS = {f"{W}/link": f"{W}/a/b", f"{W}/out": "/srv/data", "/srv/back": f"{W}/a"}
PATHS = ["a", "a/b", "a/b/k.pem", "link", "link/k.pem", "out", "out/x", "/srv/data/x", "/srv/back/b", "/", "~/.ssh/id"]
WORDS = ["push", "./push/", "log", "origin", "-C", "-f", "--odd", "--", "$x", '"$x"', '"$@"', "pu*", "{push,log}", "''"]


def rules(kinds, matches):
    keys = st.sampled_from([f"{kind}.{said}" for kind in kinds for said in ("allow", "ask", "deny")])
    tables = st.dictionaries(keys, st.lists(st.sampled_from(matches), min_size=1, max_size=3, unique=True), max_size=4)
    return tables.map(lambda table: "\n".join(f"{key} = {json.dumps(value)}" for key, value in table.items()))


PATH_RULES = rules(("read", "write"), [*PATHS, "**/*.pem", "a/*", "link/*.pem", "/srv/**/x"])


@settings(max_examples=60)
@given(PATH_RULES, PATH_RULES)
def test_looking_at_every_path_rule_decides_the_same(grant, ceiling):
    def decisions():
        subject = authority(grant, ceilings=[ceiling])
        return [subject.judge(kind, path, resolver(LINKS)) for kind in ("read", "write") for path in PATHS]

    with patch.object(path_rules._Rules, "near", lambda self, *_: self._rules):
        slow = decisions()
    assert decisions() == slow


@settings(max_examples=150)
@given(
    rules(("shell",), ["git push", "git push origin", "git ./push -f", "git log/", "git -f", "git -C x push", "git"]),
    st.lists(st.lists(st.sampled_from(WORDS), max_size=4), min_size=10, max_size=10),
)
def test_matching_every_shell_rule_in_full_decides_the_same(grant, lines):
    def decisions():
        subject = authority(grant)
        return [subject.judge("shell", " ".join(["git", *words]), resolver()) for words in lines]

    with patch.object(shell_rules, "sure_operand", lambda _: None):
        slow = decisions()
    assert decisions() == slow
