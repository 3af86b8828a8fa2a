"""Claude Code's settings.json: its permission lists, its mode and its sandbox."""

import os
import re
from typing import Any

from pinfold.analysis.importing import sandbox_runtime
from pinfold.analysis.importing.conversion import Conversion, Remark, section, strings
from pinfold_authority.verdicts import Kind, Verdict

_EDITING = ("fs.write", "fs.edit", "fs.delete")
_TOOLS = {
    "Bash": ("shell.exec", "job.submit"),
    "Read": ("fs.read", "fs.list", "fs.search"),
    "Grep": ("fs.search",),
    "Glob": ("fs.list",),
    "LS": ("fs.list",),
    "Edit": _EDITING,
    "MultiEdit": ("fs.edit",),
    "Write": ("fs.write",),
    "WebFetch": ("web.fetch",),
    "WebSearch": ("web.search",),
    "Agent": ("agent.spawn",),
    "Task": ("agent.spawn",),
}
_READERS, _WRITERS = ("Read", "Grep", "Glob", "LS"), ("Edit", "Write", "MultiEdit", "NotebookEdit")
_MODES = ("default", "manual", "acceptEdits", "plan", "dontAsk")
_OWN_SANDBOX_KEYS = ("enabled", "autoAllowBashIfSandboxed", "failIfUnavailable")
_MAY_RESTRICT = r"hooks|(?:allowManaged|allowed|denied|disabled|strict|blocked).*"


def convert(settings: dict[str, Any], file: str, result: Conversion) -> None:
    permissions, sandbox = section(settings, "permissions", ""), section(settings, "sandbox", "")
    converter = _Converter(result, _root_of(file, result.home))
    for verdict in reversed(Verdict):
        for entry, source in strings(permissions, verdict.value, "permissions."):
            converter.rule(verdict, entry, source)
    sandboxed = sandbox.get("enabled") is True
    if sandboxed:
        shared = {key: value for key, value in sandbox.items() if key not in _OWN_SANDBOX_KEYS}
        sandbox_runtime.convert_shared(shared, result, converter.root, "sandbox.")
        converter.any_command |= sandbox.get("autoAllowBashIfSandboxed", True) is True
        if section(sandbox, "network", "sandbox.").get("allowedDomains"):
            result.wider.append(Remark("sandbox.network.allowedDomains", "web.fetch may reach these hosts too"))
        if section(sandbox, "filesystem", "sandbox.").keys() & {"allowWrite", "allowRead"}:
            result.wider.append(Remark("sandbox.filesystem", "its grants hold for the file tools too"))
    elif sandbox:
        result.drop("sandbox", "this file does not enable it; set sandbox.enabled to true to convert it")
    converter.mode(permissions)
    for key, value in permissions.items():
        if value and key not in (*Verdict, "defaultMode", "additionalDirectories"):
            result.drop(f"permissions.{key}", "a policy has no such setting", restricts=not key.endswith("Mode"))
    for key, value in settings.items():  # by name alone, since `env` and its like hold secrets
        if key not in ("permissions", "sandbox", "$schema"):
            result.drop(key, "it is not a permission list", restricts=bool(value and re.fullmatch(_MAY_RESTRICT, key)))


def _root_of(file: str, home: str) -> str:
    """Where `/path` starts: at the project for a project's settings, otherwise beside the file."""
    folder = os.path.realpath(os.path.dirname(os.path.abspath(file)))
    if os.path.basename(os.path.dirname(os.path.abspath(file))) == ".claude":
        project = os.path.realpath(os.path.dirname(os.path.dirname(os.path.abspath(file))))
        return folder if project == home else project
    return folder


class _Converter:
    def __init__(self, result: Conversion, root: str) -> None:
        self._result, self.root = result, root
        self.any_command = self._any_edit = self._some_edits = False

    def rule(self, verdict: Verdict, entry: str, source: str) -> None:
        result, restricts = self._result, verdict is not Verdict.ALLOW
        found = re.fullmatch(r"([\w*-]+)(?:\((.*)\))?", entry, re.DOTALL)
        if not found:
            result.drop(source, "it is neither Tool nor Tool(specifier)", restricts=restricts)
            return
        tool, specifier = found[1], (found[2] or "").strip()
        if specifier in ("", "*"):
            self._whole_tool(verdict, tool, source)
        elif tool == "Bash":
            self._command(verdict, specifier, source)
        elif tool in (*_READERS, *_WRITERS):
            self._path(verdict, tool, specifier, source)
        elif tool == "WebFetch" and specifier.startswith("domain:"):
            wider = "" if restricts else "commands may reach this host too, and send to it"
            result.add("net", verdict, specifier.removeprefix("domain:").strip(), source, wider=wider)
        else:
            result.drop(source, "Pinfold has no rule of this kind", restricts=restricts)

    def _whole_tool(self, verdict: Verdict, tool: str, source: str) -> None:
        result = self._result
        if tool.startswith("mcp__"):
            server, _, name = tool.removeprefix("mcp__").partition("__")
            if "*" in server and verdict is Verdict.ALLOW:
                result.drop(source, "an allow rule must name its server")
            else:
                result.add("tool", verdict, f"mcp.{server}.{name or '*'}", source)
        elif verdict is not Verdict.ALLOW:
            for name in ("*",) if tool == "*" else _TOOLS.get(tool, ()):
                result.add("tool", verdict, name, source)
            if tool != "*" and tool not in _TOOLS:
                result.drop(source, "Pinfold has no tool of this name", restricts="*" in tool)
        elif tool == "Bash":
            self.any_command = True
        elif tool in ("Edit", "Write"):
            self._any_edit = True
            result.narrower.append(Remark(source, "it holds in the workspace only; grant other folders by name"))
            if tool == "Write":
                result.wider.append(Remark(source, "files may be edited and deleted too"))
        elif tool in _READERS:
            result.narrower.append(Remark(source, "it holds in the workspace only; grant other folders by name"))
        elif tool == "WebFetch":
            result.drop(source, "it would open every host to commands too; list the hosts in net.allow")
        else:
            result.drop(source, "it needs no rule here" if tool in _TOOLS else "Pinfold has no tool of this name")

    def _command(self, verdict: Verdict, text: str, source: str) -> None:
        result, allows = self._result, verdict is Verdict.ALLOW
        stem = re.sub(r"(?::|\s+)?\*$", "", text)
        if "*" in stem:
            # Deny and ask find flags wherever they stand, so only a wildcard before an operand is beyond them.
            first, _, rest = stem.partition(" * ")
            flags = [word for word in rest.split() if word != "*"]
            if allows or "*" in first or not all(re.fullmatch(r"-[\w-]+", word) for word in flags):
                result.drop(source, "a shell pattern has no wildcard before its end", restricts=not allows)
                return
            stem = " ".join((first, *flags))
        wider = ""
        if allows and stem == text:
            wider = "the source allows this exact command; here further arguments may follow"
        elif not allows and (re.search(r"[^\s:]\*$", text) or text.endswith(("/:*", "=:*"))):
            wider = "the source also matches longer words that start like the last; here it must be the whole word"
        elif allows and re.search(r"[^\s:]\*$", text):
            result.narrower.append(Remark(source, "its last word must be whole here; list the longer ones too"))
        result.add("shell", verdict, stem, source, wider=wider)

    def _path(self, verdict: Verdict, tool: str, path: str, source: str) -> None:
        result, allows = self._result, verdict is Verdict.ALLOW
        kind: Kind = "write" if tool in _WRITERS else "read"
        if path.startswith("!"):
            result.drop(source, "Pinfold has no exceptions to a pattern", restricts=allows)
            return
        if path.startswith("//"):
            folder = "/"
        elif path == "~" or path.startswith("~/"):
            folder, path = result.home, path[1:]
        elif path.startswith("/"):
            folder = self.root
        else:
            folder, path = result.workspace, path.removeprefix("./")
            name = path.removesuffix("/**").rstrip("/")
            if not allows and "/" not in name and name not in ("", ".", "..", "**"):  # as in .gitignore: at any depth
                path = f"**/{name}"
        before = len(result.left_out)
        result.add_path(kind, verdict, folder, path, source)
        if allows and len(result.left_out) == before:
            self._some_edits |= kind == "write"
            if tool not in ("Read", "Edit"):
                result.wider.append(Remark(source, f"it now holds for every way to {kind}, and not for {tool} alone"))

    def mode(self, permissions: dict[str, Any]) -> None:
        result, mode = self._result, permissions.get("defaultMode", "default")
        if mode not in _MODES:
            result.drop(f"permissions.defaultMode {mode}", "Pinfold has no such mode, so the draft asks as by default")
            mode = "default"
        unlisted = Verdict.DENY if mode == "dontAsk" else Verdict.ASK
        why = f"Claude Code's {mode} mode does not run what no rule allows."
        if mode == "plan" or not self.any_command:
            result.defaults["shell"] = unlisted, why
            result.narrower.append(Remark("Bash", "read-only commands such as ls need an allow rule too"))
        if mode == "dontAsk":
            result.defaults["net"] = unlisted, why
        edits = mode != "plan" and (self._any_edit or mode == "acceptEdits")
        if mode == "plan":
            for name in _EDITING:
                result.add("tool", Verdict.DENY, name, "permissions.defaultMode plan")
        elif not edits and self._some_edits:
            result.defaults["write"] = unlisted, why
            result.narrower.append(Remark("Edit", "commands, too, can write only the paths that write.allow lists"))
        elif not edits:  # on the tools and not the paths, so that allowed commands can still build
            for name in _EDITING:
                result.add("tool", unlisted, name, f"the {mode} mode, in which edits are not accepted unasked")
        for path, source in strings(permissions, "additionalDirectories", "permissions."):
            literal = re.sub(r"[\\*?\[]", r"\\\g<0>", path)
            kind: Kind = "write" if edits else "read"
            sandbox_runtime.add_plain_path(result, kind, Verdict.ALLOW, literal, result.workspace, source)
