"""A workflow's own text cannot add a line to the engine's error."""

import pytest

from pinfold.workflows.requests import BadRequest, read_request


@pytest.mark.parametrize("message", [rb'{"op": "a\nb"}', rb'{"op": "log", "text": "", "a\nb": 1}'])
def test_a_bad_request_is_refused_in_one_line(message):
    with pytest.raises(BadRequest, match=r"\A.*a\\nb.*\Z"):
        read_request(message, str)
