"""What shell rules make of a line, as tables."""

import pytest

from pinfold_authority.shell.judge import Match, ShellPattern, analyse

DENY = ["touch", "git tag", "cp -r -f", "make clean", "git push --force", "git commit --no-verify", "rm -rf"]
DENY += ["find -delete", "git branch -D", "python -m pip install"]
ALLOW = ["ls", "wc", "sort", "printf", "git status", "export", "read", "set", "unset", "./run test"]


def lines(table):
    """One case a line, with ⏎ for a line break."""
    return [line.replace("⏎", "\n") for line in table.strip().splitlines()]


def denied(line):
    found = (ShellPattern(rule).broadly(command) for command in analyse(line).commands for rule in DENY)
    return max(found, default=Match.NO)


def allowed(line):
    commands = [command for command in analyse(line).commands if command.needs_allow]
    return all(any(ShellPattern(rule).narrowly(command) for rule in ALLOW) for command in commands)


DENIED = r"""
pwd && touch m
pwd || touch m
pwd & touch m
pwd |& touch m
ls | sort | head -n 3⏎touch m && echo ok
! touch m
(touch m)
((touch m) )
{ touch m; }
time { touch m; }
time -p touch m
time -v touch m
coproc touch m
coproc N { touch m; }
if a; then b; elif touch m; then c; fi
while a; do touch m; done
for x in $(touch m); do a; done
for ((i=0; i<2; i++)); do touch m; done
for x in a; { touch m; }
case x in (a|b) a;; *) touch m;; esac
f() { touch m; }
function f { touch m; }
echo "$(touch m)"
echo `echo \`touch m\``
echo ${a#$(touch m)}
echo "${a:-"$(touch m)"}"
echo ${a:-<(touch m)}
echo $((1 + $(touch m)))
echo $(case x in x) touch m;; esac)
echo $((touch m) | wc)
[[ -n $(touch m) ]]
a=(1 $(touch m))
a[$(touch m)]=1
export a=$(touch m)
cat <(touch m)
echo > >(touch m)
cat <<< $(touch m)
cat <<A; touch m⏎x⏎A
cat <<A⏎'$(touch m)'⏎A
cat <<-A⏎	x⏎	A⏎touch m
cat <<A⏎A\⏎⏎touch m⏎A
echo $(cat <<A⏎x⏎A)⏎touch m
echo a#b; touch m
echo a # b \⏎touch m
>f touch m
>&-touch m
X=1 touch m
/usr/bin/touch m
"$D/touch" m
~/bin/touch m
\touch m
t'ou'"ch" m
tou\⏎ch m
$'\x74ouch' m
$'\164ouch' m
{touch,m}
{,touch} m
to{u..u}ch m
touch m⏎'open
env -i -u A B=1 touch m
env - touch m
env =a touch m
env -S 'A=1 touch m'
env --split-string='touch m'
nice -n 5 touch m
nice -5 touch m
timeout -s KILL --kill-after=1 9 touch m
timeout $T touch m
nohup setsid -f stdbuf -oL ionice -c3 taskset 1 chrt -o 0 touch m
command -p touch m
builtin command exec touch m
/usr/bin/time -o f touch m
sudo -u root A=1 touch m
su -c 'touch m'
busybox sh -c 'touch m'
watch -n1 'ls; touch m'
flock -n f touch m
flock f -c 'touch m'
xargs -0 -n1 -I{} touch {}
xargs sh -c 'touch m'
find . -name x -exec ls {} \; -execdir touch {} +
bash -lc 'touch m'
bash -euo pipefail -c 'touch m'
bash -c -- 'touch m'
sh -c "cd $d && touch m"
bash <<< 'touch m' 2>/dev/null
bash <<< 'touch\'
bash <<A⏎ls⏎touch m⏎A
trap 'touch m' EXIT
eval 'touch m'
git --no-pager -C lib -c a=b tag v0
git --unknown value tag
git --unknown tag
git -C "$d" tag
git push >/dev/null --force
git push origin main -uf
git push origin +main
git push $remote --force
git commit -anm x
git branch --delete --force x
cp a b --force --recursive
cp -Rf a b
cp -af a b
rm --rec --fo x
rm -r x -f
make -j4 -C x CC=cc clean
make -j 4 clean
find . -name x -delete
python -u -m pip install x
"""

UNKNOWN = r"""
$TOOL m
"$@"
/usr/bin/t?uch m
eval "$line"
source f
. f
cat steps | sh
sh < f
sh -s
bash <(cat f)
bash /dev/stdin
sh -c "$x"
xargs -I{} sh -c {}
xargs env
xargs git
find . -exec {} \;
find . $more
env $x ls
timeout --new 1 ls
ls 'open
ls; fi
git $sub
git "$sub" v0
git t*
git -C $d status
git -c alias.t=tag t
git push origin "$branch"
git commit -m $message
cp * d
alias ls=x
hash -p /bin/x ls
BASH_CMDS[ls]=x
BASH_ENV=f bash -c ls
PS4=$x; set -x; ls
set -k
x='a[$(b)]'; echo $((x))
x=$(cat f); y=$x; (( y ))
read x; echo ${a[x]}
read x; echo ${a:x}
read x; [[ $x -eq 1 ]]
read x; let x++
declare -i x; read x
read RANDOM
echo 'a[$(b)]'; echo $((_))
echo $(( $(cat f) ))
echo ${!x}
echo ${x@P}
echo {$,}{x@P}
printf -v 'a[$(b)]' x
read "$name"
unset 'a[$(b)]'
test -v 'a[$(b)]'
read x; [[ -v $x ]]
find . "$x" b \;
x='-v a[$(b)]'; [ $x ]
declare -n r=x
declare -a x='($(b))'
a=(); declare a=$x
mapfile -C b x
ls >&'$(b)'
sh -c '((b))'
sh -c 'ls &>f b'
HOME=tag; git ~
read v; : $(\⏎(v))
read v; : {a[v]}>f
declare -a a={'($(b))',}
sh -cs ''
find . -fprintf f -exec -exec b \;
find . -exec ls "$end" -exec b \;
"""

CLEAR = r"""
echo touch
echo '$(touch m)' "\$(touch m)" # touch m
cat <<'A'⏎$(touch m)⏎A
cat > f <<A⏎touch "$HOME" it's⏎A
cat <<A <<B⏎touch⏎A⏎touch⏎B
git commit -m "$(cat <<'EOF'⏎Don't touch (this)⏎⏎`touch` --no-verify⏎EOF⏎)"
git commit -m --no-verify
git commit -am "$message"
git log --grep tag
git log $range
git -C tag status
git --no-pager log tag
git -C "$d" status
git push --force-with-lease
git push -- --force
git branch -d x
cp -r a b
cp -r -- -f b
cp *.txt src/* d
rm -f ./"$x"
make test
make -C clean all
command -v touch
find . -name touch -depth
python -m pytest tests $x
find ./"$d" -name "$n" -exec rm {} +
find . -name '*.o' -exec sh -c 'echo "$1"' _ {} \;
ls | xargs -r grep -l touch
bash script.sh "$x"
bash "$d/run.sh"
bash --version
env | sort
export X=1 PATH="$PWD/bin:$PATH"; echo ${x:-y} "${x%.*}" ${#x} ${x//a/b} ${x:0:3} ${x: -1} "${x//$'\n'/ }"
set -euo pipefail; shopt -s nullglob; trap 'echo bye' EXIT
for f in *.py; do echo "$f"; done
for i in {1..500} $(seq 1 5); do echo $((i * 2)); done
i=0; while [ $i -lt 5 ]; do i=$((i + 1)); ((i++)); done
while IFS= read -r line; do printf '%s\n' "$line"; done < <(ls)
start=$(date +%s); n=$(ls | wc -l); echo $(( $(date +%s) - start + n + RANDOM % 3 ))
if [[ -f a && ( $x == b* || $x =~ ^(a|b)[0-9]+$ ) ]]; then :; elif [[ $? -ne 0 ]]; then :; else :; fi
case "$1" in touch) a;; *) b;; esac
a=(touch m); a+=(c); for i in "${!a[@]}"; do echo "${a[$i]}" ${#a[@]}; done
f() { local x="$1"; echo "$x"; }; f a
declare -i n=0; n+=1
mkdir -p a/{b,c} && ls \⏎  -l
sleep 1 & pid=$!; wait $pid
exec 3>&1 2>&-
python - <<'A'⏎touch = 1⏎A
sh -c 'printf "%s" "$1" 2>&1' _ x
"""

ALLOWED = r"""
ls docs | wc -l
LC_ALL=C TZ=UTC sort a
env LANG=C nice timeout 5 /usr/bin/sort a
cd docs && git status -s
time ls
sh -c 'ls | wc'
ls | xargs wc
for f in *.py; do wc "$f"; done
while IFS= read -r f; do wc "$f"; done
n=$(ls); printf %s "$n"
DIR=$(ls)
export LANG=C; ls
ls; export PATH=x
./run test -q
"""

NOT_ALLOWED = r"""
ls && mkdir out
./ls
/usr/bin/../../tmp/ls
"$d/ls"
./env ls
env
lsof
git stash
git -c a=b status
git $x
PATH=./bin sort a
LD_PRELOAD=x nice ls
LC_ALL=./x ls
env PATH=x ls
env -S 'PATH=x ls'
PATH=x sh -c ls
PATH=x; ls
PATH=x; nice
PATH=x y=$(ls)
export PATH=x; ls
export x=1; ls
set -a; x=1; ls
https_proxy=x; ls
for PATH in x; do ls; done
for i in 1 2; do ls; PATH=x; done
printf -v PATH x; ls
read PATH; ls
unset PATH; ls
((PATH=1)); ls
ls ${GIT_DIR:=x}
ls {PATH}>/dev/null; ls
ls() { wc; }; ls
bash -lc ls
sudo ls
flock f ls
/usr/bin/time -o f ls
cd other && ./run test
"""


@pytest.mark.parametrize("line", lines(DENIED))
def test_a_deny_holds_wherever_the_command_stands(line):
    assert denied(line) == Match.YES


@pytest.mark.parametrize("line", lines(UNKNOWN))
def test_what_cannot_be_read_might_match(line):
    assert denied(line) == Match.MAYBE


@pytest.mark.parametrize("line", lines(CLEAR))
def test_everyday_lines_match_no_deny(line):
    assert denied(line) == Match.NO


@pytest.mark.parametrize("line", lines(ALLOWED))
def test_allowed_parts_add_up(line):
    assert allowed(line)


@pytest.mark.parametrize("line", lines(NOT_ALLOWED))
def test_nothing_rides_along_an_allow_rule(line):
    assert not allowed(line)


@pytest.mark.parametrize(
    "text",
    [
        "",
        " ",
        "a; b",
        "a;",
        "a | b",
        "a > f",
        "a $(b)",
        "a $x",
        "git *",
        "npm run:*",
        "A=1 b",
        "a 'b",
        "a # b",
        "a {b,c}",
        "if",
    ],
)
def test_a_pattern_that_would_mislead_is_refused(text):
    with pytest.raises(ValueError, match=r"^the shell pattern [^\n]+; [^\n]+$"):
        ShellPattern(text)


def test_the_keyword_time_is_a_pattern_on_its_own():
    assert ShellPattern("time").broadly(analyse("time make").commands[0]) is Match.YES


@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("git status -s", "git status -s"),
        ("grep 'a *' \"$f\" x", "grep 'a *'"),
        ("ls ~/a '~' \"it's\"", "ls ~/a '~' 'it'\\''s'"),
        ("./run x", "./run x"),
        ("'if' x", "'if' x"),
        ("'a=b' x", "'a=b' x"),
        ("[ -f x ]", "'[' -f x ']'"),
        ("PATH=x ls", None),
        ("$x", None),
    ],
)
def test_the_narrowest_pattern_matches_its_command(line, pattern):
    (command,) = analyse(line).commands
    assert command.narrowest_pattern() == pattern
    assert pattern is None or ShellPattern(pattern).narrowly(command)
