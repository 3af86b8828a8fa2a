"""Inside the jail: collect the tests once, then fork for each mutant and run the tests that reach its statement.

Reads the suite and its mutants from standard input, and writes one JSON line for each to standard output.
"""

import __future__

import ast
import contextlib
import functools
import gc
import importlib
import json
import os
import resource
import select
import shutil
import signal
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import hypothesis.strategies
import pytest
from _pytest.runner import runtestprotocol

NOBODY = 65534
EXAMPLES = 25
CGROUP, SCRATCH, REACHED = Path("/sys/fs/cgroup/trial"), Path("/tmp/trial"), Path("/tmp/reached")
# Also appended to the package's __init__.py for a while, so that the processes which tests start report too.
TRACER = """
def _trace(folder, log):
    import os, sys, threading
    seen, fd = set(), os.open(log, os.O_WRONLY | os.O_APPEND)
    def line(frame, event, _):
        if event == "line" and (place := (frame.f_code.co_filename, frame.f_lineno)) not in seen:
            seen.add(place)
            try:
                os.write(fd, b"%s %d\\n" % (place[0].encode(), place[1]))
            except OSError:
                pass
        return line
    def call(frame, *_):
        return line if frame.f_code.co_filename.startswith(folder) else None
    threading.settrace(call)
    sys.settrace(call)
    return seen
"""

Mutant = dict[str, Any]


class Test(NamedTuple):
    item: pytest.Item
    cpu: float
    wall: float
    reached: frozenset[str]


def cpu_time() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def failure(item: pytest.Item, following: pytest.Item | None) -> str | None:
    reports = runtestprotocol(item, log=False, nextitem=following)
    return next((str(report.longrepr) for report in reports if not report.passed), None)


@contextlib.contextmanager
def rewritten(path: Path, text: str) -> Iterator[None]:
    """Bytecode is cached by size and whole second, which would take one mutant for the next."""
    original, cached = path.read_text(), Path(importlib.util.cache_from_source(str(path)))
    try:
        path.write_text(text)
        cached.unlink(missing_ok=True)
        yield
    finally:
        path.write_text(original)
        cached.unlink(missing_ok=True)


class Trials:
    def __init__(self, suite: dict[str, Any], mutants: list[Mutant], results: int) -> None:
        self.suite, self.mutants, self.results = suite, mutants, results
        self.source = Path(suite["source"]).absolute()
        self.killers: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def pytest_collection(self) -> None:
        quick = hypothesis.settings(hypothesis.settings(), phases=["explicit", "generate"])
        hypothesis.settings.register_profile("mutation", quick)
        hypothesis.settings.load_profile("mutation")

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed or not session.items:
            pytest.exit("the tests cannot be collected", 2)
        for item in session.items:
            if own := getattr(item.function, "_hypothesis_internal_use_settings", None):
                item.function._hypothesis_internal_use_settings = hypothesis.settings(own, max_examples=EXAMPLES)
            item.repr_failure = item._repr_failure_py = lambda error, *_, **__: error.exconly()  # Tracebacks are slow.
        for file in {mutant["file"] for mutant in self.mutants}:
            importlib.import_module(".".join(Path(file).with_suffix("").parts[1:]))
        functions = (each for each in gc.get_objects() if type(each) is FunctionType)
        self.live = {(each.__code__.co_filename, each.__code__.co_qualname): each for each in functions}
        wrappers = (each for each in gc.get_objects() if type(each) is type(functools.cache(id)))
        self.cached = [each for each in wrappers if getattr(each, "__module__", "").startswith(self.source.name)]
        # Hypothesis reads every module's constants at its first test, which no child should have to repeat.
        hypothesis.given(hypothesis.strategies.text(), hypothesis.strategies.integers())(lambda text, number: None)()
        gc.freeze()
        tests = self.baseline(session.items)
        for mutant in self.mutants:
            os.write(self.results, json.dumps(mutant | self.attempt(mutant, tests)).encode() + b"\n")
        return True

    def forget(self) -> None:
        """A cached result would hide the lines behind it, and their mutants."""
        for function in self.cached:
            function.cache_clear()

    def forked(self, work: Callable[[Callable[..., None]], None]) -> Iterator[dict[str, Any]]:
        """What `work` reports from a child. Each report says how long to wait for the next."""
        SCRATCH.mkdir()
        if self.suite["as_root"]:
            CGROUP.mkdir()
        else:
            os.chown(SCRATCH, NOBODY, NOBODY)
        reader, writer = os.pipe()
        if not (child := os.fork()):
            try:
                os.close(self.results)
                os.setpgid(0, 0)
                resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
                if self.suite["as_root"]:
                    (CGROUP / "cgroup.procs").write_text("0")
                else:
                    os.setgroups([])
                    os.setgid(NOBODY)
                    os.setuid(NOBODY)
                work(lambda **report: os.write(writer, json.dumps(report).encode() + b"\n"))
            finally:
                os._exit(0)
        os.close(writer)
        try:
            patience, pending = 300.0, b""
            while select.select([reader], [], [], patience)[0] and (more := os.read(reader, 1 << 20)):
                *lines, pending = (pending + more).split(b"\n")
                for report in map(json.loads, lines):
                    patience = report.get("patience", 300.0)
                    yield report
        finally:
            os.close(reader)
            self.clean_up(child)

    def clean_up(self, child: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        os.waitpid(child, 0)
        if self.suite["as_root"]:
            (CGROUP / "cgroup.kill").write_text("1")
            while "populated 1" in (CGROUP / "cgroup.events").read_text():
                time.sleep(0.005)
            for folder, _, _ in os.walk(CGROUP, topdown=False):
                os.rmdir(folder)
        shutil.rmtree(SCRATCH)

    def baseline(self, items: list[pytest.Item]) -> list[Test]:
        """Run every test on the code as it is, for its cost and the lines that it reaches."""
        start = f"_trace({str(self.source)!r}, {str(REACHED)!r})"
        REACHED.touch()
        REACHED.chmod(0o666)

        def work(report: Callable[..., None]) -> None:
            exec(TRACER, scope := {})
            seen, tracer = eval(start, scope), sys.gettrace()
            for item, following in zip(items, [*items[1:], None], strict=True):
                sys.settrace(tracer)  # Python drops it when a test reaches the recursion limit.
                self.forget()
                seen.clear()
                os.truncate(REACHED, 0)
                cpu, wall = cpu_time(), time.monotonic()
                problem = failure(item, following)
                cost = cpu_time() - cpu, time.monotonic() - wall
                report(problem=problem, cost=cost, reached=REACHED.read_text(errors="replace").splitlines())

        package = self.source / "__init__.py"
        with rewritten(package, package.read_text() + TRACER + start):
            reports = list(zip(items, list(self.forked(work)), strict=True))
        if problems := [f"{item.nodeid}: {report['problem']}" for item, report in reports if report["problem"]]:
            pytest.exit("these fail or skip with no mutant; mend or deselect them:\n" + "\n".join(problems), 2)
        return [Test(item, *report["cost"], frozenset(report["reached"])) for item, report in reports]

    def choose(self, mutant: Mutant, tests: list[Test]) -> list[Test]:
        """The cheapest first, while the allowance lasts. Killing a neighbour counts for a test, repetition against."""
        first, last = mutant["statement"]
        lines = {f"{os.path.abspath(mutant['file'])} {line}" for line in range(first, last + 1)}
        near, far = self.killers[mutant["file"] + mutant["function"]], self.killers[mutant["file"]]
        turns: Counter[str] = Counter()
        ranked = []
        for test in tests:
            if not lines.isdisjoint(test.reached):
                name = test.item.nodeid
                turns[function := name.partition("[")[0]] += 1
                turn = 1 if far[name] else turns[function] ** 0.5
                ranked.append((test.cpu * turn / (1 + 4 * near[name] + min(far[name], 4)), test))
        chosen, left = [], self.suite["seconds"]
        for _, test in sorted(ranked, key=lambda pair: pair[0]):
            if test.cpu <= left or not chosen:
                chosen.append(test)
                left -= test.cpu
        return chosen

    def replacement(self, mutant: Mutant, text: str, original: FunctionType) -> FunctionType:
        first, last = mutant["definition"]
        last += text.count("\n") - Path(mutant["file"]).read_text().count("\n")
        method = "." in mutant["function"]
        tree = ast.parse("class Owner:\n" * method + "\n".join(text.split("\n")[first - 1 : last]))
        definition = tree.body[0].body[0] if method else tree.body[0]
        definition.decorator_list = []
        code = compile(tree, mutant["file"], "exec", __future__.annotations.compiler_flag)
        exec(code, scope := dict(original.__globals__))
        return (vars(scope["Owner"]) if method else scope)[definition.name]

    def attempt(self, mutant: Mutant, tests: list[Test]) -> dict[str, str]:
        path, (start, end) = Path(mutant["file"]).absolute(), mutant["cut"]
        text = path.read_text()
        text = text[:start] + mutant["new"] + text[end:]
        original = self.live[str(path), mutant["function"]]
        try:
            changed = self.replacement(mutant, text, original)
        except SyntaxError:
            return {"outcome": "invalid"}
        if not (chosen := self.choose(mutant, tests)):
            return {"outcome": "unreached"}

        def work(report: Callable[..., None]) -> None:
            for part in ("__code__", "__defaults__", "__kwdefaults__"):
                setattr(original, part, getattr(changed, part))
            self.forget()
            for test, following in zip(chosen, [*(each.item for each in chosen[1:]), None], strict=True):
                # A spin is ended by its processor time, which a busy machine does not stretch.
                signal.setitimer(signal.ITIMER_PROF, 1 + 3 * test.cpu)
                patience = 3 + 2 * test.wall if self.suite["as_root"] else 120
                report(outcome="timeout", by=test.item.nodeid, patience=patience)
                if problem := failure(test.item, following):
                    return report(outcome="killed", by=test.item.nodeid, how=problem[:120])
            return report(outcome="survived")

        with rewritten(path, text):
            *_, result = {"outcome": "invalid"}, *self.forked(work)
        if result["outcome"] == "killed":
            for place in (mutant["file"], mutant["file"] + mutant["function"]):
                self.killers[place][result["by"]] += 1
        return result


def main() -> int:
    suite, mutants = json.load(sys.stdin)
    results = os.dup(1)
    os.dup2(2, 1)
    options = ["-qq", "-m", "not exhaustive", "--assert=plain", f"--basetemp={SCRATCH}/tests", "--capture=fd"]
    options += [f"-pno:{name}" for name in ("cacheprovider", "xdist", "anyio", "hypothesispytest", "logging")]
    options += [f"--deselect={name}" for name in suite["deselect"]]
    return pytest.main([*options, *suite["tests"]], [Trials(suite, mutants, results)])


if __name__ == "__main__":
    sys.exit(main())
