"""The car of pit_stop.py. It knows nothing of agents, and rejects every move that is out of order."""

CORNERS = ("front-left", "front-right", "rear-left", "rear-right")
ENDS, SIDES = ("front", "rear"), ("left", "right")
WING_ANGLE = 12
# For each move at a wheel: the state that it needs, the state that it leaves, and the event that reports it.
WHEEL_MOVES = {
    "loosen": ("old", "loose", "nut_loosened"),
    "remove": ("loose", "bare", "wheel_removed"),
    "fit": ("bare", "fitted", "wheel_fitted"),
    "tighten": ("fitted", "secure", "nut_tightened"),
}


class Rejected(Exception):
    pass


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Rejected(otherwise)


class Car:
    def __init__(self, bad_nut: str | None = None) -> None:
        self.wheels = dict.fromkeys(CORNERS, "old")
        self.wing = dict.fromkeys(SIDES, 8)
        self.jacks: set[str] = set()
        self.hands: set[str] = set()
        self.bad_nut, self.gone = bad_nut, False

    @property
    def ready(self) -> bool:
        return len(self.jacks) == len(self.hands) == 2

    def move(self, move: str, place: str, angle: int | None = None) -> str | None:
        """Returns the event that the move causes, if any."""
        require(not self.gone, "the car has left")
        if move in WHEEL_MOVES:
            before, after, event = WHEEL_MOVES[move]
            require(self.ready, "the car is not raised and steadied")
            require(self.wheels[place] == before, f"the {place} wheel is {self.wheels[place]}, not {before}")
            require(move != "tighten" or place != self.bad_nut, f"the {place} nut is cross-threaded")
            self.wheels[place] = after
            return event
        if move in ("lift", "steady"):
            held = self.jacks if move == "lift" else self.hands
            require(place not in held, "that is done already")
            held.add(place)
            return "car_raised" if self.ready else None
        if move == "lower":
            require(place in self.jacks, "that jack is down")
            require(set(self.wheels.values()) <= {"old", "secure"}, "a wheel is not secure")
            self.jacks.remove(place)
        elif move == "unhand":
            require(place in self.hands and not self.jacks, "let go only of a car that you hold, once it is down")
            self.hands.remove(place)
        elif move == "adjust":
            require(angle == WING_ANGLE, f"the wing must be set to {WING_ANGLE} degrees")
            self.wing[place] = WING_ANGLE
        else:
            require(move == "release", f"there is no move called {move}")
            require(set(self.wheels.values()) == {"secure"}, "not all four new wheels are secure")
            require(set(self.wing.values()) == {WING_ANGLE}, "the wing is not set")
            require(not self.jacks and not self.hands, "someone is still at the car")
            self.gone = True
        return None
