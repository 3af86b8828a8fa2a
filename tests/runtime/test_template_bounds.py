"""A short JMESPath cannot make a template take all of the machine's memory."""

import pytest

from pinfold.crews.templates import TemplateError, render


@pytest.mark.parametrize(
    "path",
    [
        "|[@,@][]" * 22 + "|length(@)",
        "|[@,@]" * 22 + "|to_string(@)|length(@)",
        "|[@,@]" * 22 + "|@ == @",
        "|to_string([@])" * 25 + "|length(@)",
        "|[@,@][]" * 12 + "|join(to_string(@), @)|length(@)",
    ],
    ids=["flatten", "to_string", "compare", "escapes", "join"],
)
def test_a_path_that_multiplies_its_value_is_refused(path):
    with pytest.raises(TemplateError, match="takes too much work"):
        render(f"{{{{ v {path} }}}}", {"v": ["a"]}, None)


def test_a_large_value_gets_work_in_proportion():
    rows = [{"n": n, "tags": ["a", "b"]} for n in range(10_000)]
    path = "[?contains(tags, 'a') && n != `3`] | sort_by(@, &n)[*].to_string(n) | join(',', @) | length(@)"
    assert render(f"{{{{ v{path} }}}}", {"v": rows}, None).text == str(len(",".join(map(str, range(10_000)))) - 2)
