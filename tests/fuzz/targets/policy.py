"""A policy's text.

It loads, or raises PolicyError with one of its own lines. What loads can judge every kind of target, opens neither
`sudo` nor Pinfold's state as a grant, and loosens no verdict as a ceiling.
"""

from fuzz.bench import assert_one_line, authority_of, text_of, verdict_of
from pinfold_authority.policy import PolicyError, parse_policy

COVERS = [
    f"pinfold_authority/{name}.py"
    for name in ("policy", "fields", "toml_lines", "limits", "conditions", "credentials", "host_commands", "hosts")
]
SEEDS = [
    b'version = 1\n[read]\nallow = ["/opt/data", "~/x"]\ndeny = ["**/*.pem"]\noutside = ["inbox"]\n',
    b'\xef\xbb\xbf[write]\r\ndefault = "deny"\r\nask = [{ match = "a/*.toml", second_person = "ops" }]\r\n',
    b'[shell]\ndefault = "ask"\nallow = ["git status"]\ndeny = [{ match = "git push --force", reason = "no" }]\n',
    b'[net]\npresets = ["pypi"]\nallow = ["*.example.org", "127.0.0.1:5432", "10.0.0.0/8", "[::1]:80"]\n'
    b'deny = ["0x7f.1", "::ffff:10.0.0.0/104", "localhost", "*:25"]\n',
    b'[[tool.allow]]\nmatch = "pay"\nafter_taint = true\n'
    b'when = { amount = { at_most = 100 }, to = { glob = "*@example.org" }, "cc?" = ["a"], dry = true }\n',
    b'[env]\npass = ["CI"]\n[limits]\nmemory = "2G"\nprocesses = 512\ncpu = 1.5\ntime = "1h30m"\nrequired = true\n',
    b'[[credential]]\nsecret = "gh"\nhost = "example.org"\nheader = "Authorization"\nformat = "Basic {}"\n'
    b'env = "TOKEN"\nusername = "me"\nmethods = ["GET"]\npaths = ["/repos"]\nplain_http = false\n',
    b'[[host_command]]\nname = "show"\nrun = ["/usr/bin/true", "{unit}", "{n}", "{c}"]\ntimeout = 5\n'
    b'arguments.unit = { pattern = "[a-z]+" }\narguments.n = { range = [1, 9] }\narguments.c = { choices = ["a"] }\n',
    b'[providers]\nhosts = ["example.org"]\nmodels = ["m*"]\n[budget]\nturns = 5\n[witness]\nrequired = true\n'
    b'[plugins]\nallow = ["a_b"]\n[mcp]\nservers = ["s"]\n[devices]\nallow = ["/dev/dri"]\n',
    b"# note\n[shell]\n'deny' = [\n  '''rm\n-rf''',\n  \"\"\"x\"\"\", 7,\n]\n",
    b'tool.deny = [{ match = "pay", when = { to = [] } }]',
]
WORDS = rb"""default allow deny when not_glob none_of above [taint] [[ ]] { } = , . * ** / ../ ~ : :: \ \n \u0000 ' " #
( $( | % xn-- sudo""".split()
_PROBES = (
    *(("read", "a/key.pem"), ("read", "/opt/data/x"), ("write", "a/b.toml"), ("write", "/etc/hosts")),
    *(("shell", "git push -f >x"), ("net", "a.example.org"), ("net", "127.0.0.1:5432"), ("tool", "pay")),
)
_ORDER = ("allow", "ask", "deny")
_BUILT_IN = authority_of([])


def check(data, bench):
    text = text_of(data)
    try:
        policy = parse_policy(text, "policy.toml", of_host=True)
    except PolicyError as error:
        assert_one_line(str(error))
        assert 1 <= error.line <= text.count("\n") + 1, "the error names a line that is not there"
        return
    granted, narrowed = authority_of([policy]), _BUILT_IN.narrow(policy._replace(credentials=()))
    assert verdict_of(granted, "shell", "sudo id") == "deny", "a grant opened sudo"
    assert verdict_of(granted, "read", "~/.state/key") == "deny", "a grant opened Pinfold's state"
    granted.judge_tool("pay", {"amount": 5, "to": "a@example.org", "cc": ["a", None], "dry": True})
    granted.loopback_ports()
    for probe in _PROBES:
        verdict_of(granted, *probe)
        assert _ORDER.index(verdict_of(narrowed, *probe)) >= _ORDER.index(verdict_of(_BUILT_IN, *probe)), probe
