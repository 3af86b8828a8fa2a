"""Nineteen agents change four wheels and set a wing, driven by the car's events. Their chief says go or hold."""

from __future__ import annotations

import asyncio
import json
import sys
from typing import Any, Literal

from pit_car import CORNERS, ENDS, SIDES, WING_ANGLE, Car, Rejected
from pydantic import BaseModel
from scaffold import new_workspace, options, real_model, shown

import pinfold

# Each job: where its holders stand, and the moves that they may make there.
JOBS = {
    "gunner": (CORNERS, ("loosen", "tighten")),
    "remover": (CORNERS, ("remove",)),
    "fitter": (CORNERS, ("fit",)),
    "jack": (ENDS, ("lift", "lower")),
    "steadier": (SIDES, ("steady", "unhand")),
    "wing": (SIDES, ("adjust",)),
}
MECHANIC = "You are {{ agent }} in a pit crew. Make the one move that you are told to, once, and report how it went."
CHIEF = "You lead a pit crew. If every report is good, make the move `release` and say go. Otherwise say hold."
REVIEW = "The reports:\n{{ find_tasks(task.label != review)[*].{move: label, report: result} }}"


class Report(BaseModel):
    done: bool
    note: str


class Call(BaseModel):
    call: Literal["go", "hold"]
    reason: str


def labels(move: str) -> list[str]:
    """A task's label is a move and a place, such as fit.rear-left."""
    return [f"{move}.{place}" for places, moves in JOBS.values() if move in moves for place in places]


def scripted_mechanic(task: pinfold.Task) -> pinfold.ScriptedProvider:
    def report(messages: Any) -> Any:
        return "finish", {"result": {"done": not messages[-1].is_error, "note": messages[-1].text}}

    move = task.label.partition(".")[0]
    angle = {"angle": WING_ANGLE} if move == "adjust" else {}
    return pinfold.ScriptedProvider([("car.move", {"move": move, **angle}), report])


def scripted_chief() -> pinfold.ScriptedProvider:
    def review(messages: Any) -> Any:
        reports = json.loads(messages[-1].text.partition("\n")[2])
        if faults := [each["report"]["note"] for each in reports if not each["report"]["done"]]:
            return "finish", {"result": {"call": "hold", "reason": faults[0]}}
        good = {"call": "go", "reason": f"all {len(reports)} reports are good"}
        return [("car.move", {"move": "release"}), ("finish", {"result": good})]

    return pinfold.ScriptedProvider([review])


def choreograph(crew: pinfold.Crew) -> None:
    def on(query: str, label: str) -> None:
        crew.when(query, label, "Make the move `{{ move }}`.", values={"move": label.partition(".")[0]})

    for label in (*labels("lift"), *labels("steady")):
        on("event.name = car_stopped", label)
    for label in labels("adjust"):
        crew.when("event.name = car_stopped", label, "Make the move `adjust`, to {{ event.data.wing }} degrees.")
    for corner in CORNERS:
        on("event.name = car_raised", f"loosen.{corner}")
        for event, move in (("nut_loosened", "remove"), ("wheel_removed", "fit"), ("wheel_fitted", "tighten")):
            on(f"event.name = {event} AND event.data = {corner}", f"{move}.{corner}")
    for before, move in (("tighten", "lower"), ("lower", "unhand")):
        for label in labels(move):
            crew.when_all(labels(before), label, "Make the move `{{ move }}`.", values={"move": move})
    crew.when_all([*labels("unhand"), *labels("adjust")], "review", REVIEW, ended=True)


async def main() -> int:
    parser = options(__doc__)
    parser.add_argument("--bad-nut", choices=CORNERS, help="cross-thread this wheel's nut")
    given = parser.parse_args()
    model, car = real_model(given), Car(given.bad_nut)
    workspace = new_workspace("pit-stop")
    policy = workspace.parent / "policy.toml"
    policy.write_text('tool.allow = ["car.move"]\n')

    def hands(place: str, moves: tuple[str, ...]) -> Any:
        @pinfold.tool(name="car.move", outside=False, sends=False)
        async def move(move: str, angle: int | None = None) -> str:
            """Make a move at your place by the car. Only `adjust` takes an angle."""
            try:
                if move not in moves:
                    raise Rejected(f"your moves are {', '.join(moves)}")
                if event := car.move(move, place, angle):
                    crew.emit(event, place)
            except Rejected as rejected:
                raise pinfold.ToolError(str(rejected)) from None
            return "done"

        return move

    agents = [
        pinfold.Agent(
            f"{place}-{job}",
            MECHANIC,
            labels=[f"{move}.{place}" for move in moves],
            tools=[hands(place, moves)],
            result=Report,
            provider=model or scripted_mechanic,
        )
        for job, (places, moves) in JOBS.items()
        for place in places
    ]
    tools, provider = [hands("lights", ("release",))], model or scripted_chief()
    agents.append(pinfold.Agent("chief", CHIEF, labels=["review"], tools=tools, result=Call, provider=provider))

    budget = pinfold.Budget(turns=300)
    async with pinfold.Crew("pit-stop", agents, workspace=workspace, policy=policy, budget=budget) as crew:
        choreograph(crew)
        crew.on_result(lambda task: print(shown(f"{task.assignee:20} {task.label:20} {task.result}")))
        crew.emit("car_stopped", {"wing": WING_ANGLE})
        run = await crew.run()
        calls = [Call.model_validate(result) for result in crew.results("review")]

    if not calls:
        print(f"\nHOLD: the work stalled before the chief had all reports. {run.reason}")
        return 1
    print(shown(f"\n{calls[0].call.upper()}: {calls[0].reason}. The car has {'left' if car.gone else 'not left'}."))
    return 0 if car.gone == (calls[0].call == "go") else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
