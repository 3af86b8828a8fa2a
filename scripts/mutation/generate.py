"""generate.py SUITE CACHE: print the suite's mutants as JSON. mutmut's operators make them; nothing is run."""

import hashlib
import json
import random
import sys
import tomllib
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatch
from itertools import accumulate
from pathlib import Path
from typing import Any

import libcst as cst
from libcst.metadata import MetadataWrapper, WhitespaceInclusivePositionProvider
from mutmut.mutation.mutators import mutation_operators

# A string in another case shows nothing that the same string with XX around it does not.
OPERATORS = [
    (kind, operator) for kind, name, operator in mutation_operators if name not in ("string.lower", "string.upper")
]


def functions(module: cst.Module) -> Iterator[tuple[str, cst.FunctionDef]]:
    for node in module.body:
        if isinstance(node, cst.FunctionDef):
            yield node.name.value, node
        elif isinstance(node, cst.ClassDef):
            methods = (each for each in node.body.body if isinstance(each, cst.FunctionDef))
            yield from ((f"{node.name.value}.{each.name.value}", each) for each in methods)


def is_prose(node: cst.CSTNode) -> bool:
    return isinstance(node, cst.SimpleString) and len(node.value.split()) > 2


def walk(node: cst.CSTNode, statement: cst.CSTNode) -> Iterator[tuple[cst.CSTNode, cst.CSTNode]]:
    """Each node worth changing, with the statement that holds it."""
    if isinstance(node, cst.Annotation | cst.Decorator | cst.BaseParenthesizableWhitespace) or is_prose(node):
        return
    if isinstance(node, cst.BaseStatement):
        statement = node
    yield node, statement
    for child in node.children:
        yield from walk(child, statement)


def mutants(path: Path, name: str) -> Iterator[dict[str, Any]]:
    text = path.read_text()
    module = cst.parse_module(text)
    spans = MetadataWrapper(module, unsafe_skip_copy=True).resolve(WhitespaceInclusivePositionProvider)
    starts = [0, 0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    seen: Counter[str] = Counter()
    for function, definition in functions(module):
        for node, statement in walk(definition, definition):
            for changed in (each for kind, operator in OPERATORS if isinstance(node, kind) for each in operator(node)):
                start, end = spans[node].start, spans[node].end
                cut = starts[start.line] + start.column, starts[end.line] + end.column
                old, new = text[cut[0] : cut[1]], module.code_for_node(changed)
                if isinstance(node, cst.Match):  # Printed alone, a block loses its indentation.
                    new = new.replace("\n", "\n" + old[: len(old) - len(old.lstrip(" "))]).rstrip(" ")
                    new = old[: len(old) - len(old.lstrip(" "))] + new
                # With no line number in it, the id outlasts edits elsewhere in the file.
                change = " ".join(f"{name}:{function}: {old} -> {new}".split())
                seen[change] += 1
                yield {
                    "id": f"{change} #{seen[change]}",
                    "file": str(path),
                    "function": function,
                    "line": start.line,
                    "statement": [spans[statement].start.line, spans[statement].end.line - 1],
                    "definition": [spans[definition].start.line, spans[definition].end.line - 1],
                    "cut": cut,
                    "new": new,
                }


def cached(path: Path, name: str, folder: Path) -> list[dict[str, Any]]:
    file = folder / hashlib.sha256(bytes(path) + path.read_bytes() + Path(__file__).read_bytes()).hexdigest()
    if not file.exists():
        folder.mkdir(exist_ok=True)
        file.with_suffix(".draft").write_text(json.dumps(list(mutants(path, name))))
        file.with_suffix(".draft").rename(file)
    return json.loads(file.read_text())


def main() -> None:
    settings = tomllib.loads(Path(__file__).with_name("suites.toml").read_text())
    suite = settings[sys.argv[1]]
    parts: dict[str, list[dict[str, Any]]] = {"never": [], "whole": [], "sample": []}
    for path in sorted(Path(suite["source"]).rglob("*.py")):
        name = str(path.relative_to(suite["source"]))
        for mutant in cached(path, name, Path(sys.argv[2])):
            place = f"{name}:{mutant['function']}"
            part = next((p for p in ("never", "whole") if any(fnmatch(place, each) for each in suite[p])), "sample")
            parts[part].append(mutant | {"part": part})
    print("mutants:", {part: len(found) for part, found in parts.items()}, file=sys.stderr)
    # In this order, a run that is cut short has still tried a fair sample.
    rest = sorted(parts["sample"], key=lambda each: random.Random(f"{settings['seed']} {each['id']}").random())
    json.dump(parts["whole"] + rest[: suite["sample"]], sys.stdout)


if __name__ == "__main__":
    main()
