"""Traffic engineers score signals by the delay of a trip, which SUMO reports only when a simulation closes."""

import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from xml.etree import ElementTree

from prowl.stages.runtime import Runtime
from prowl.worlds.playing.players import Player
from prowl.worlds.playing.recording import record
from prowl.worlds.reference.reference import open_reference
from world_model.data.episode import Episode


def with_trip_delay(runtime: Runtime, player: Player, seed: int) -> tuple[Episode, float]:
    """Plays one test episode. A trip's delay is the seconds that it lost, and trips that never ended count too."""
    world = runtime.config.world
    with tempfile.TemporaryDirectory() as folder:
        trips = Path(folder, "trips.xml")
        options = f"--tripinfo-output {trips} --tripinfo-output.write-unfinished --tripinfo-output.write-undeparted"
        reporting = replace(world, kwargs=world.kwargs | {"additional_sumo_cmd": options, "sumo_warnings": False})
        with open_reference(reporting, runtime.reference.folder) as reference:
            episode = record(reference, player, seed, reference.spec.max_steps, lambda: None)
        found = [trip.attrib for trip in ElementTree.parse(trips).iter("tripinfo")]
    return episode, fmean(float(trip["timeLoss"]) + float(trip["departDelay"]) for trip in found)
