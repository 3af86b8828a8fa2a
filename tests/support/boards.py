"""What the tests of boards share."""

AWKWARD = "caf\xe9 \0 \udcff \ud800 \U0001f600 '\"\\ %_ {{ x }}\n"


def run(board, label, result=None, taint=()):
    return board.finish(board.claim("agent", [label]), result, taint)


def ids(tasks):
    return [task.id for task in tasks]
