"""An agent while its files are applied in turn. Each right becomes the lesser of what was left and what is asked."""

import os
from typing import Any

from pinfold.base.tool_names import OWN_TOOLS, common_tools, covers
from pinfold.definitions.compiled import LIFETIMES, CompiledAgent
from pinfold.definitions.errors import Code
from pinfold.definitions.policy_text import policy_lines
from pinfold.definitions.regaining import REMEDY, regains
from pinfold.definitions.roles import ROLES
from pinfold.definitions.shape import DEFAULT_CONTEXT_BYTES, MAX_CONTEXT_FILES, POLICY_TABLES, knowledge_of, shared_of
from pinfold.definitions.sources import Source
from pinfold.definitions.tool_lists import denies, listed_tools
from pinfold_authority.facts import Facts
from pinfold_authority.policy import Policy, PolicyError, parse_policy
from pinfold_authority.toml_lines import Where
from pinfold_authority.verdicts import Verdict

_BLANK: dict[str, Any] = {
    **dict.fromkeys(CompiledAgent._fields, ""),
    **dict.fromkeys(("ceilings", "context_files", "files", "bases"), ()),
    # Open until the first whole definition has had its say.
    **dict.fromkeys(("tools", "role", "spawn_depth", "shared", "knowledge", "result_schema"), None),
    "lifetime": "interactive",
    "context_max_bytes": DEFAULT_CONTEXT_BYTES,
}


class Draft:
    def __init__(self, facts: Facts, compiled: CompiledAgent | None = None) -> None:
        """With `compiled`, asking for more is no error: a layer here cannot know what was removed elsewhere."""
        self.fields = compiled._asdict() if compiled else dict(_BLANK)
        self.mounted_by: dict[str, Source] = {}
        self._facts, self._strict = facts, compiled is None
        self._policies: list[Policy] = []

    def apply(self, source: Source, name: str, *, layer: bool) -> None:
        """`name` stands for the file in decisions, and is part of the address."""
        self.note_file(source.file if source.text else None)
        forbidden = listed_tools(source, "forbidden")
        text, policy = _lowered(source, name, [*forbidden])
        self._tools(source, policy)
        for regain in regains(policy, self._policies, self._facts) if self._strict else ():
            raise source.error(*regain)
        ceilings = dict(self.fields["ceilings"])
        if text and text not in ceilings.values():
            while name in ceilings:
                name += "+"
            self.fields["ceilings"] += ((name, text),)
            self._policies.append(policy)
        self._standing(source, layer)
        self._trees(source)
        self._knowledge(source)
        self._context(source, layer)
        self._words(source)

    def note_file(self, file: str | None) -> None:
        if file:
            self.fields["files"] = tuple(dict.fromkeys((*self.fields["files"], file, os.path.realpath(file))))

    def settle(self) -> None:
        """The built-in layer: what a definition left unsaid takes its default, which binds those that extend it."""
        fields = self.fields
        role = ROLES[fields["role"] or "worker"]
        defaults = {"role": "worker", "spawn_depth": role.spawn_depth, "shared": (), "knowledge": ()}
        fields.update({key: value for key, value in defaults.items() if fields[key] is None})

    def _regain(self, source: Source, where: Where, code: Code, problem: str) -> None:
        if self._strict:
            raise source.error(where, code, f"{problem}; {REMEDY}")

    def _tools(self, source: Source, policy: Policy) -> None:
        left = self.fields["tools"]
        admitted = {name: where for name, where in listed_tools(source, "admitted").items() if not denies(policy, name)}
        for entry, where in admitted.items():
            matched = (own for own in OWN_TOOLS if "*" in entry and covers([entry], own) and not denies(policy, own))
            for name in (entry, *matched):
                if by := next((each.name for each in self._policies if denies(each, name)), None):
                    self._regain(source, where, Code.REGAINS_TOOL, f"this regains {name}, which {by} forbids")
                if left is not None and not covers(left, name):
                    self._regain(source, where, Code.REGAINS_TOOL, f"this regains {name}, which was not admitted")
        for verdict in (Verdict.ALLOW, Verdict.ASK):
            names = (rule.match for rule in policy.rules if (rule.kind, rule.verdict) == ("tool", verdict))
            for index, name in enumerate(names):
                if left is not None and not common_tools(left, [name]):
                    problem = f"this regains {name}, which was not admitted"
                    self._regain(source, ("tool", verdict.value, index), Code.REGAINS_TOOL, problem)
        if "admitted" in source.document.get("tools", {}):
            left = common_tools(left, admitted)
        if left is not None:
            self.fields["tools"] = tuple(sorted(name for name in left if not denies(policy, name)))

    def _standing(self, source: Source, layer: bool) -> None:
        document, fields = source.document, self.fields
        for key, least_first, code in (
            ("role", [*reversed(ROLES)], Code.REGAINS_ROLE),
            ("lifetime", [*LIFETIMES], Code.REGAINS_OTHER),
        ):
            was = fields[key] if key == "role" or layer else None
            if key in document and was and least_first.index(document[key]) > least_first.index(was):
                self._regain(source, (key,), code, f"the {key} {document[key]} is more than the earlier {was}")
            elif key in document:
                fields[key] = document[key]
        if fields["role"] and not ROLES[fields["role"]].starts:
            fields["spawn_depth"] = 0
        self._lower(source, ("spawn_depth",), "spawn_depth", document.get("spawn_depth"), Code.REGAINS_DEPTH)

    def _lower(self, source: Source, where: Where, field: str, asked: int | None, code: Code) -> None:
        was = self.fields[field]
        if asked is not None and was is not None and asked > was:
            self._regain(source, where, code, f"{where[-1]} is {asked}, but its role and earlier files leave {was}")
        elif asked is not None:
            self.fields[field] = asked

    def _trees(self, source: Source) -> None:
        if (asked := shared_of(source)) is None:
            return
        left, kept = self.fields["shared"], []
        for name, (tree, write) in sorted(asked.items()):
            # Under another name a tree would escape the earlier rules on /shared/NAME.
            had = [True] if left is None else [writable for *mount, writable in left if mount == [name, tree]]
            if not had or write > had[0]:
                problem = f"the earlier files do not mount {tree} at /shared/{name}" + (" to write" if had else "")
                self._regain(source, ("workspace", "shared", name), Code.REGAINS_TREE, problem)
            kept += [(name, tree, write and writable) for writable in had]
            self.mounted_by[name] = source
        self.fields["shared"] = tuple(kept)

    def _knowledge(self, source: Source) -> None:
        if (asked := knowledge_of(source)) is None:
            return
        left, kept = self.fields["knowledge"], []
        for name, (where, write) in sorted(asked.items()):
            had = True if left is None else dict(left).get(name)
            if had is None or write > had:
                problem = f"the earlier files give no right to {where[1]} the collection {name}"
                self._regain(source, where, Code.REGAINS_KNOWLEDGE, problem)
            if had is not None:
                kept.append((name, write and had))
        self.fields["knowledge"] = tuple(kept)

    def _context(self, source: Source, layer: bool) -> None:
        table, fields = source.document.get("context", {}), self.fields
        left, asked = fields["context_files"], table.get("files")
        if layer:
            self._lower(
                source, ("context", "max_bytes"), "context_max_bytes", table.get("max_bytes"), Code.REGAINS_BUDGET
            )
            for index, path in enumerate(asked or ()):
                if path not in left:
                    problem = f"{path!r} is not one of the agent's context files"
                    self._regain(source, ("context", "files", index), Code.REGAINS_OTHER, problem)
            fields["context_files"] = tuple(path for path in left if asked is None or path in asked)
            return
        fields["context_max_bytes"] = table.get("max_bytes", fields["context_max_bytes"])
        fields["context_files"] = files = tuple(dict.fromkeys((*left, *(asked or ()))))
        if len(files) > MAX_CONTEXT_FILES:
            problem = f"this makes {len(files)} context files; name {MAX_CONTEXT_FILES} at most"
            raise source.error(("context", "files"), Code.BAD_VALUE, problem)

    def _words(self, source: Source) -> None:
        document, fields = source.document, self.fields
        fields.update({key: document[key] for key in ("speciality", "provider", "model") if key in document})
        added = document.get("instructions", "").strip()
        if added and f"\n\n{added}\n\n" not in f"\n\n{fields['instructions']}\n\n":
            fields["instructions"] = f"{fields['instructions']}\n\n{added}".lstrip()


def _lowered(source: Source, name: str, forbidden: list[str]) -> tuple[str, Policy]:
    """The file's policy tables, budget and forbidden tools as one ceiling."""
    tables = {key: source.document[key] for key in POLICY_TABLES if source.document.get(key, {}) != {}}
    tool = tables.get("tool", {})
    if forbidden and isinstance(tool, dict) and isinstance(denied := tool.get("deny", []), list):
        rules = [{"match": each, "reason": "the agent's definition forbids it"} for each in sorted(forbidden)]
        tables["tool"] = {**tool, "deny": [*denied, *rules]}
    lines = policy_lines(tables)
    text = "".join(f"{line}\n" for line, _ in lines)
    try:
        return text, parse_policy(text, name, ceiling=True)
    except PolicyError as error:
        code = Code.UNKNOWN_KEY if error.problem.startswith("unknown key") else Code.BAD_POLICY
        raise source.error(lines[min(error.line, len(lines)) - 1][1], code, error.problem) from None
