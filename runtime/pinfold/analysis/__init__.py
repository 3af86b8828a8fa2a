"""Help with writing policy: show, check, test, compare, replay, learn and import. None of it grants anything."""
