"""Which earlier run a run continues, and whether it may."""

from contextlib import closing

from pinfold.base.errors import ConfigError
from pinfold.store.database import Database
from pinfold.store.workflows import Runs, RunSpec


def sequel(spec: RunSpec, earlier: str | None, given: bool) -> RunSpec:
    """Continue the run `earlier`, or else the file's latest. Unless arguments were `given`, it has that run's."""
    with closing(Database()) as database:
        runs = Runs(database)
        if earlier is None:
            found = (each for each in reversed(runs.of_file(spec.workspace, spec.file)) if _continuable(runs, each))
            if not (earlier := next(found, None)):
                raise ConfigError(f"{spec.file} has no run to continue in this workspace; leave out --continue")
        before = runs.spec(earlier := runs.find(earlier))
    if (before.workspace, before.file) != (spec.workspace, spec.file):
        raise ConfigError(f"run {earlier} was of {before.file} in {before.workspace}; name that file, from there")
    if before.job:
        raise ConfigError(
            f"run {earlier} is a job's, and keeps that job's limits; use `pinfold jobs retry {before.job}`"
        )
    if spec.session and spec.session != before.session:
        raise ConfigError(f"run {earlier} was not started by session {spec.session}; start afresh")
    if given and spec.arguments != before.arguments:
        raise ConfigError(
            f"run {earlier} had other arguments, which its stages rest on; leave them out, or start afresh"
        )
    return before._replace(confined=before.confined or spec.confined, here=before.here or spec.here, continues=earlier)


def _continuable(runs: Runs, run_id: str) -> bool:
    """A slip in the arguments must not hide the stages before it, and a job goes on only as a job."""
    return not (runs.work.get(run_id).progress.get("misused") or runs.spec(run_id).job)
