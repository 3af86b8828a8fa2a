"""Turn an approval, or a choice of presets, into lasting allow rules in the user's policy file."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pinfold.base.errors import ConfigError
from pinfold.base.folders import changing
from pinfold.base.saving import save_whole
from pinfold.base.toml_strings import toml_string
from pinfold.settings.policy_files import Layers, is_absent, parse_file
from pinfold.settings.toml_files import MAX_BYTES, decode, read_bytes
from pinfold_authority.authority import Authority
from pinfold_authority.facts import Resolve
from pinfold_authority.fields import MAX_STRING
from pinfold_authority.paths import escape
from pinfold_authority.policy import VERSION, Policy, Rule, check_rule, preset_rules
from pinfold_authority.verdicts import KINDS, Decision, Verdict

_NEW_FILE = f"# Your grants, for every workspace.\nversion = {VERSION}\n"


class Proposal(NamedTuple):
    file: Path
    rules: tuple[Rule, ...]

    @property
    def preview(self) -> str:
        """The file, and the TOML that `save` adds to it."""
        lines = [f"# Added to {self.file}, for every workspace, with this approval's id:"]
        for kind in KINDS:
            if entries := [_entry(rule) for rule in self.rules if rule.kind == kind]:
                lines += [f"[{kind}]", f"allow = [{', '.join(entries)}]"]
        return "\n".join(lines)

    def save(self, approval_id: str) -> None:
        """Add the rules, whole or not at all, keeping whatever else the file holds."""
        _save(self.file, [rule._replace(approval=approval_id) for rule in self.rules])


def save_presets(file: Path, presets: Iterable[str]) -> None:
    """Add to `[net] presets`, whole or not at all, keeping whatever else the file holds."""
    _save(file, [rule for preset in dict.fromkeys(presets) for rule in preset_rules(preset)])


def propose(authority: Authority, layers: Layers, decisions: Iterable[Decision], resolve: Resolve) -> Proposal | None:
    """The narrowest allow rules that answer these asks, or None if no rules would."""
    objections = [decision for decision in decisions if decision.verdict is not Verdict.ALLOW]
    if not objections or any(decision.verdict is Verdict.DENY for decision in objections):
        return None
    try:
        rules = tuple(dict.fromkeys(map(_narrowest_rule, objections)))
        enough = authority.would_allow(Policy(str(layers.user_file), rules), objections, resolve)
    except ValueError:
        return None
    return Proposal(layers.user_file, rules) if enough else None


def _narrowest_rule(decision: Decision) -> Rule:
    """Raises ValueError when a policy cannot spell the target."""
    match: str | None = decision.target
    if decision.kind in ("read", "write"):
        match = escape(decision.target)
    elif decision.kind == "shell":
        from pinfold_authority.shell.judge import analyse

        commands = analyse(decision.target).commands
        match = next((each.narrowest_pattern() for each in commands if each.text == decision.target), None)
    if not match or len(match) > MAX_STRING:
        raise ValueError("no pattern fits")
    match.encode()  # TOML cannot hold a name that is not UTF-8
    rule = Rule(decision.kind, Verdict.ALLOW, match)
    check_rule(rule)
    return rule


def _entry(rule: Rule) -> str:
    approval = f", approval = {toml_string(rule.approval)}" if rule.approval else ""
    return f"{{ match = {toml_string(rule.match)}{approval} }}"


def _save(named: Path, rules: list[Rule]) -> None:
    try:
        named.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = Path(os.path.realpath(named))  # a link into a dotfiles repository stays a link
        with changing(file.parent):
            _update(file, rules)
    except OSError as error:
        raise ConfigError(f"cannot save the rule in {named}: {error.strerror}; add it by hand") from None


def _update(file: Path, rules: list[Rule]) -> None:
    content, mode = _NEW_FILE.encode(), 0o600
    if not is_absent(file):
        content, status = read_bytes(file)
        mode = stat.S_IMODE(status.st_mode)
    text = decode(content, file)
    before = parse_file(text, file)
    present = {(rule.kind, rule.verdict, rule.match, rule.preset) for rule in before.rules}
    added = [rule for rule in rules if (rule.kind, rule.verdict, rule.match, rule.preset) not in present]
    if not added:
        return
    text = _with_rules(text, added)
    updated = (text.replace("\n", "\r\n") if b"\r\n" in content else text).encode()
    # Read back before the file is touched: an edit that changed any other rule would change what agents may do.
    after = parse_file(text, file)
    same_otherwise = after._replace(rules=()) == before._replace(rules=())
    if len(updated) > MAX_BYTES or not same_otherwise or set(after.rules) != {*before.rules, *added}:
        raise ConfigError(f"cannot add the rule to {file} without disturbing the rest; add it by hand")
    save_whole(file, updated, mode)


def _with_rules(text: str, rules: list[Rule]) -> str:
    import tomlkit
    from tomlkit.items import AoT, Array

    for rule in rules:
        document = tomlkit.parse(text if text.endswith("\n") else text + "\n")
        table = document.setdefault(rule.kind, tomlkit.table())
        entries = table.get("allow")
        if rule.preset:
            if rule.preset not in table.get("presets", ()):
                table.setdefault("presets", tomlkit.array()).append(rule.preset)
        elif isinstance(entries, AoT):
            entries.append(tomlkit.item({"match": rule.match, "approval": rule.approval}))
        elif isinstance(entries, Array):
            entries.append(tomlkit.value(_entry(rule)))
        else:
            table["allow"] = tomlkit.array(f"[\n    {_entry(rule)},\n]")
        text = tomlkit.dumps(document)
    return text
