from support.policy_tools import policy, saved, verdict

GRANTS = """[read]
deny = [
    "a",
    { match = "b", reason = "\\u001b[2Jprivate" },
]
[shell]
default = "ask"
[net]
allow = ["example.org"]
presets = ["pypi"]
[limits]
memory = "2G"
"""


def test_each_rule_and_setting_has_its_file_line_and_enforcer(workspace):
    grants = saved(workspace.parent / "grants.toml", GRANTS)
    ceiling = saved(workspace / ".pinfold/policy.toml", '[tool]\ndeny = ["web.fetch"]\n[limits]\nmemory = "1G"\n')
    shown = policy(workspace, "show", "--json", "--no-built-in", "--policy", grants).json
    assert [(each["match"], each["layer"], each["line"], each["enforced_by"]) for each in shown["rules"]] == [
        ("a", str(grants), 3, "kernel"),
        ("b", str(grants), 4, "kernel"),
        (None, str(grants), 7, "gate"),
        ("example.org", str(grants), 9, "proxy"),
        ("pypi.org:443", str(grants), 10, "proxy"),
        ("files.pythonhosted.org:443", str(grants), 10, "proxy"),
        ("web.fetch", str(ceiling), 2, "gate"),
    ]
    settings = [(each["value"], each["role"], each["line"], each["overridden"]) for each in shown["settings"]]
    assert settings == [("2G", "grant", 12, True), ("1G", "ceiling", 4, False)]


def test_built_in_rules_are_listed_as_explain_judges_them(workspace):
    empty = saved(workspace.parent / "empty.toml", "")
    listed = {
        (each["kind"], each["match"]): each["verdict"] for each in policy(workspace, "show", "--json").json["rules"]
    }
    for key in [
        ("read", "~/.ssh"),
        ("read", ".env"),
        ("write", str(workspace)),
        ("shell", "sudo"),
        ("tool", "host.exec"),
    ]:
        assert listed[key] == verdict(workspace, empty, *key)


def test_the_listing_is_safe_for_a_terminal(workspace):
    out = policy(workspace, "show", "--policy", saved(workspace.parent / "grants.toml", GRANTS)).out
    assert "\\x1b[2Jprivate" in out
    assert "[shell]  enforced by the gate only" in out
