"""Write definition files, and catch their refusals."""

import pytest

from pinfold.definitions.compiler import compile_agent
from pinfold.definitions.errors import DefinitionError

SCHEMA = 'schema = "pinfold.agent/v1"\n'


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(SCHEMA + text + "\n")
    return path


def define(folder, name, text=""):
    """`text` starts on line 3."""
    return write(folder / f"{name}.toml", f'id = "acme.agent.{name}@1"\n{text}')


def layer(folder, narrows, text, name="layer"):
    """`folder` holds `agents`, and `text` starts on line 3."""
    return write(folder / "agents" / "layers" / f"{name}.toml", f'narrows = "{narrows}"\n{text}')


def refusal(reference, workspace, **options):
    with pytest.raises(DefinitionError) as caught:
        compile_agent(reference, str(workspace), **options)
    return caught.value
