"""A description, completed: entities, actions, rules, rewards and ends, with the assumptions that it took."""

from typing import Annotated

from pydantic import BaseModel, Field, FiniteFloat

from prowl.worlds.compiled.declaration import MAX_STEPS, Declaration, State
from prowl.worlds.compiled.sandbox import ProgramFault

Name = Annotated[str, Field(min_length=1, max_length=60)]
Sentences = Annotated[list[str], Field(max_length=20)]


class Quantity(BaseModel):
    name: Name
    low: FiniteFloat
    high: FiniteFloat
    whole: bool
    start: FiniteFloat | None  # None where it varies


class Thing(BaseModel):
    name: Name
    properties: Annotated[list[Quantity], Field(min_length=1, max_length=16)]
    actions: Annotated[list[Name], Field(max_length=32)]


class Cast(BaseModel):
    entities: Annotated[list[Thing], Field(min_length=1, max_length=24)]

    def first_state(self) -> State | None:
        """If every episode has the same."""
        state = {thing.name: {each.name: each.start for each in thing.properties} for thing in self.entities}
        try:
            return self.declaration(1).checked(state, "reset")
        except ProgramFault:
            return None

    def declaration(self, max_steps: int) -> Declaration:
        def bounds(each: Quantity) -> tuple[float, float]:
            whole = each.whole and each.low.is_integer() and each.high.is_integer()
            return (int(each.low), int(each.high)) if whole else (each.low, each.high)

        return Declaration.read(
            {thing.name: {each.name: bounds(each) for each in thing.properties} for thing in self.entities},
            {thing.name: list(dict.fromkeys(thing.actions)) for thing in self.entities if thing.actions},
            max_steps,
        )


class Rules(BaseModel):
    """All that is left to specify where recordings give the entities."""

    start: str
    rules: Annotated[Sentences, Field(min_length=1)]
    rewards: str
    ends: str  # before the time limit, or empty
    max_steps: Annotated[int, Field(ge=1, le=MAX_STEPS)]
    assumptions: Sentences

    def in_words(self) -> str:
        rules = "".join(f"- {each}\n" for each in (*self.rules, *self.assumptions))
        return f"Start: {self.start}\nRules:\n{rules}Rewards: {self.rewards}\nEnds: {self.ends or 'only at MAX_STEPS'}"


class Specification(Rules, Cast):
    pass
