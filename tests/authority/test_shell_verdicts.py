"""Verdicts on whole shell lines, as a grant and as a ceiling."""

import pytest

from pinfold.gate.governance import Governance

CASES = {
    'shell = { default = "deny", allow = ["ls", "git status", "npm run build"], ask = ["git push"] }': {
        "allow": ["cd a && timeout 5 ls $x", "sh -c ls", "bash <<< ls"],
        "ask": [
            *['eval "$x"', "eval ls", "source f", ". f", 'X=1; eval "$x"', "$x", 'sh -c "$x"', "ls 'open"],
            *["ls | sh", "ls | bash -s a", "bash <(ls)", "bash <<E\nls\nls\nE"],
            *["git $x", "npm $x", 'npm "$x" build', 'npm run "b$x"', "ls | xargs git"],
        ],
        "deny": [
            *["eval id", 'eval "$x"; id', "id | sh", "ls | ./sh", "ls | PATH=. sh", "bash <<E\nls\nid\nE"],
            *["bash f", "bash -O extglob f", "bash -l <<< ls", "bash <<< id", "./eval x", "eval() { ls; }; eval"],
            *["id $x", "git log $x", 'npm "$x"', 'npm "$x" test', 'npm run "t$x"', "PATH=. npm $x", "./npm $x"],
        ],
    },
    'shell = { default = "ask", allow = ["ls", "eval", "source", "sh"], deny = ["."] }': {
        "ask": ["eval ls", "source f", "ls | sh"],
        "deny": [". f"],
    },
    # Rules with no operand apply whether they stand before or after those with one.
    'shell.deny = ["tool --early", "tool a", "tool ./b/ c", "tool --late"]': {
        "deny": ["tool a", "tool b c", "tool ./a/", "tool -x y a"]
        + [f"tool {operand} --{flag}" for operand in ("", "b", "other") for flag in ("early", "late")],
        "ask": ["tool $x", 'tool b "$x"'],
        "allow": ["tool", "tool b", "tool other a"],
    },
    'shell.deny = ["touch", "make clean"]': {
        "deny": ["$HOME/bin/touch m", "make -j$(nproc) clean", "xargs -P $(nproc) touch"],
        "ask": [
            *["nproc() { echo 1 clean; }; make -j$(nproc)", "HOME='touch '; $HOME/x", "IFS=/; $HOME/x", "$HOME/$x"],
            *["n=$(cat f || wc -l); echo $((n))", 'n=$(cat f "| grep -c x"); echo $((n))'],
            *["n=$(grep -c x *); echo $((n))", "n=$(grep -c '-r' x); echo $((n))"],
        ],
        "allow": [
            *["make -j$(nproc) test", "make -j $(nproc)", "xargs -P$(nproc) ls", "xargs -P $(nproc) -n1 ls"],
            *["$HOME/.cargo/bin/cargo test", "find ${HOME}/src -name x", "n=$(grep -c 'a b' f); echo $((n + 1))"],
            r"n=$(git ls-files | grep '\.py$' | wc -l); echo $((n * 2))",
        ],
    },
    'shell.deny = ["touch", "git commit -n", "tar -x", "curl -k", "sed -i", "docker volume prune -f"]': {
        "deny": [
            *["git commit -Sm -n", "tar xzf a", "tar fx a", "tar --extract -f a", "curl -Ed -k u", "sed -ni.bak p f"],
            *["docker volume prune --force", "chrt -o touch m", "chrt -d -T 9 0 touch m", "unshare -w d touch m"],
            *["strace -o '|touch m' ls", "xargs --max-lines touch"],
        ],
        "allow": [
            *["git commit -uno", 'git commit -om "$m" f', "tar czf x.tgz x", "curl -bcookie u"],
            *['curl -s -w "$format" --json "$body" u', "strace -f -o log ls", "chrt -o 0 ls touch"],
        ],
    },
}


@pytest.mark.parametrize("policy", CASES)
@pytest.mark.parametrize("layer", ["grant", "ceiling"])
def test_each_line_gets_the_verdict_that_the_policy_promises(tmp_path, policy, layer):
    workspace = tmp_path / "project"
    (workspace / ".pinfold").mkdir(parents=True)
    file = tmp_path / "grant.toml" if layer == "grant" else workspace / ".pinfold/policy.toml"
    file.write_text(policy)
    governance = Governance(workspace, [file] if layer == "grant" else [])

    def verdict(line):
        return max(each.verdict for each in governance.authority.judge("shell", line, governance.resolve)).name.lower()

    expected = {line: name for name, lines in CASES[policy].items() for line in lines}
    assert {line: verdict(line) for line in expected} == expected
