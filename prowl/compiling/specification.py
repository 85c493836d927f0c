"""A specification completes a description with entities, actions, rules, rewards, endings and assumptions."""

from typing import Annotated

from pydantic import BaseModel, Field, FiniteFloat

from prowl.worlds.compiled.declaration import MAX_STEPS, Declaration, State
from prowl.worlds.compiled.sandbox import ProgramFault

Name = Annotated[str, Field(min_length=1, max_length=60)]
Sentences = Annotated[list[str], Field(max_length=20)]


class PropertyDescription(BaseModel):
    name: Name
    low: FiniteFloat
    high: FiniteFloat
    whole: bool
    start: FiniteFloat | None  # None where it varies


class EntityDescription(BaseModel):
    name: Name
    properties: Annotated[list[PropertyDescription], Field(min_length=1, max_length=16)]
    actions: Annotated[list[Name], Field(max_length=32)]


class Entities(BaseModel):
    entities: Annotated[list[EntityDescription], Field(min_length=1, max_length=24)]

    def first_state(self) -> State | None:
        """Returns the first state if every episode has the same one."""
        state = {
            entity.name: {quantity.name: quantity.start for quantity in entity.properties} for entity in self.entities
        }
        try:
            return self.declaration(1).checked(state, "reset")
        except ProgramFault:
            return None

    def declaration(self, max_steps: int) -> Declaration:
        def bounds(quantity: PropertyDescription) -> tuple[float, float]:
            whole = quantity.whole and quantity.low.is_integer() and quantity.high.is_integer()
            return (int(quantity.low), int(quantity.high)) if whole else (quantity.low, quantity.high)

        return Declaration.read(
            {
                entity.name: {quantity.name: bounds(quantity) for quantity in entity.properties}
                for entity in self.entities
            },
            {entity.name: list(dict.fromkeys(entity.actions)) for entity in self.entities if entity.actions},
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
        rules = "".join(f"- {rule}\n" for rule in (*self.rules, *self.assumptions))
        return f"Start: {self.start}\nRules:\n{rules}Rewards: {self.rewards}\nEnds: {self.ends or 'only at MAX_STEPS'}"


class Specification(Rules, Entities):
    pass
