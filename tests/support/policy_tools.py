"""Run `pinfold policy` in this process, which is many times quicker than starting it."""

import json
from typing import NamedTuple

from click.testing import CliRunner

from pinfold.base.errors import PinfoldError
from pinfold.cli.policy import command


class Ran(NamedTuple):
    code: int
    out: str
    error: str

    @property
    def json(self):
        return json.loads(self.out)


def policy(workspace, *arguments):
    try:
        done = CliRunner().invoke(command, [*map(str, arguments)], obj=workspace, catch_exceptions=False)
    except PinfoldError as error:
        return Ran(error.exit_code, "", str(error))
    return Ran(done.exit_code, done.stdout, done.stderr)


def saved(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def verdict(workspace, file, kind, target):
    return policy(workspace, "explain", "--json", "--policy", file, kind, "--", target).json["verdict"]
