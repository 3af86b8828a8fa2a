"""A shell line. It is analysed and never run.

Analysis raises only ShellLimitError. `sudo` as a plain command is denied on a line before it, and on a line after it
if it is readable. What is denied is not allowed inside `bash -c`. Quoted, it is one argument and no command.
"""

import re
import shlex

from fuzz.bench import authority_of, may_refuse, text_of, verdict_of
from pinfold_authority.policy import parse_policy
from pinfold_authority.shell.judge import ShellLimitError, analyse

COVERS = ["pinfold_authority/shell/*.py", "pinfold_authority/shell_rules.py"]
SEEDS = [
    b"ls a 2>&1",
    b"git -C lib push -uf origin 'a b' \"c\"",
    b"cd a && LANG=C ls -l *.py ~/x {a,b}{1..3} >out 2>&1 <in | sort || echo $? &",
    b'for f in a "$(ls)"; do if [[ -f $f && $f =~ ^a(b|c) ]]; then rm -rf "${f%.*}"; else :; fi; done',
    b"case $1 in a|b) f() { local x=1; } ;; *) (time -p sudo id) ;& esac; while read -r x; do :; done < <(ls)",
    b"cat <<A <<-'B'; x=(1 [2]=b) y=$((1 + z[0]))\n$(id) `date \\`id\\``\nA\n\tb\n\tB\n",
    b"env -S 'nice -n 5 timeout 3 xargs -I{} sh -c \"git push --force\"'; find . -exec rm -rf {} +",
    b"trap 'id' EXIT; export A=$'\\x41\\n'; declare -i n=2; printf -v x %s; eval \"$x\"; for ((;;)); do ! x; done",
    b"bash <<< 'ls'; command -v x; exec 3<>f; watch -n1 ls; flock f -c id; echo ${a:-${b/c/$(id)}} ${!x} $[1] # c",
    b"x=$(cat <<E\na\\\nb $y\nE\n); echo $(nproc) $HOME/a >&f {fd}>g; HOME=/; a[i+1]=2; cd ..; pushd /; cd -",
    b"set -ek; let x++; unset -v 'a[0]'; mapfile -C f a; test -v $x; wait -p v; hash -p /a b; getopts a b; alias a=b",
    b"function f { coproc a; }; select x in a; do :; done; /opt/env -C / -i A=1 chroot / sh -l; git -c alias.a=b $x",
]
WORDS = [
    *rb"""$( ) ` ${ } $(( )) (( [[ ]] { ( ; ;; & && | || |& < > >> << <<< <( >& ' " $' $" \ # ! = += * ? [ ] ~ ,
    $x $HOME $(nproc) -c -- -""".split(),
    *(word + b" " for word in b"sudo env sh eval cd if then fi do done function coproc select until time".split()),
    *(word + b" " for word in b"let set alias test xargs busybox strace chroot unset mapfile source pushd".split()),
    *(b"\n", b"\\\n", b" ", b"\t", b"\r", b"\0", b"\xff"),
]
_RULES = '[shell]\nallow = ["ls", "git status"]\nask = ["curl"]\ndeny = ["git push --force", "rm -rf"]'
_AUTHORITY = authority_of([parse_policy(_RULES, "policy.toml")])


def _verdict(line):
    return verdict_of(_AUTHORITY, "shell", line, only="shell")


def check(data, bench):
    line = text_of(data)
    with may_refuse(ShellLimitError):
        analysis = analyse(line)
        if analysis.argv and not re.search(r"[$#;`\\\r]", line):
            assert list(analysis.argv) == shlex.split(line), "it would be spawned with other words than it has"
        if not re.search(r"[\x00-\x08\x7f]", line):  # some of these make a line unreadable
            [echo] = analyse(f"echo {shlex.quote(line)}").commands
            assert [word.shape for word in echo.words] == ["echo", line], "quoted text was read as code"
        if "/dev/" in line:  # a malformed /dev/tcp address is refused, with a ValueError, before any verdict
            return
        assert _verdict(f"sudo id\n{line}") == "deny", "what follows sudo hid it"
        if "<<" not in line and not any(command.unreadable for command in analysis.commands):
            assert _verdict(f"{line}\n\nsudo id") == "deny", "what precedes sudo hid it"
        if _verdict(line) == "deny":
            assert _verdict(f"bash -c -- {shlex.quote(line)}") != "allow", "bash -c hid a denied command"
