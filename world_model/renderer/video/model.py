"""A version of the video renderer, and its checkpoint."""

import torch
from torch import Tensor, nn

from world_model import formats
from world_model.data.spec import WorldSpec
from world_model.data.state import TERMINATED
from world_model.networks.encoding import ActionEncoder, ColumnEncoder, constant, masked_moments, squash
from world_model.renderer.video.anchors import find_anchors
from world_model.renderer.video.footage import Cues, Footage
from world_model.renderer.video.patches import pixel_places, to_frames, to_patches
from world_model.renderer.video.scenery import Scenery
from world_model.renderer.video.sprites import SPRITES, Sprites, covered
from world_model.simulation.checkpoint import Checkpoint, pack, unpack

KIND = "video"  # in a checkpoint's manifest
_OPENINGS = 32


class VideoRenderer(nn.Module):
    """It draws a frame from a state, the action that led there, and the keyframe that its clip began from.

    A keyframe is held as patches, with a fourth channel that marks where its sprites were.
    """

    def __init__(self, spec: WorldSpec, shape: tuple[int, int], width: int, seed: int = 0) -> None:
        super().__init__()
        self.spec, self.shape, self.width = spec, shape, width
        self.columns = ColumnEncoder(spec.columns)  # It is never fitted, and only makes classes one-hot.
        self.has_ND = constant(torch.from_numpy(spec.column_mask())[:, self.columns.sources])
        self.actions, self.places_SQ2 = ActionEncoder(spec), constant(pixel_places(shape))
        self.numbers = numbers = int(self.has_ND.sum()) + 2 * len(spec.entities)
        facts = numbers + len(spec.participants) * self.actions.width
        self.mean_D: Tensor = nn.Buffer(torch.zeros(numbers))
        self.std_D: Tensor = nn.Buffer(torch.ones(numbers))
        self.openings_BCYX: Tensor = nn.Buffer(torch.zeros(_OPENINGS, 3, *shape, dtype=torch.uint8))
        self.openings_BD: Tensor = nn.Buffer(torch.zeros(_OPENINGS, facts))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.encoder = nn.Sequential(nn.Linear(facts, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())
            self.sprites, self.scenery = Sprites(numbers, width), Scenery(width, shape)

    def facts(self, cues: Cues) -> Tensor:
        """Returns one row for each cue: the whole state as standardised numbers, and then the joint action."""
        features_BND = self.columns(cues.values_BNF) * cues.shown_BN[..., None]
        numbers_BD = torch.cat([features_BND[:, self.has_ND], cues.shown_BN, cues.status_BN == TERMINATED], 1)
        actions_BD = self.actions(cues.actions_BPA)[:, : len(self.spec.participants)].flatten(1)
        # A running world knows the last action only if its states keep a past.
        return torch.cat([(numbers_BD - self.mean_D) / self.std_D, actions_BD * bool(self.spec.history)], 1)

    @torch.no_grad()
    def prepare(self, footage: Footage) -> None:
        """Sets the scales of the state and the sprites' anchors, which later versions keep."""
        raw_BD = self.facts(footage.cues)[:, : self.numbers]
        self.mean_D, self.std_D = masked_moments(raw_BD, torch.ones_like(raw_BD))
        self.sprites.anchors_K2D = find_anchors(footage, (raw_BD - self.mean_D) / self.std_D, SPRITES)
        firsts_B = footage.timeline.firsts
        rows_B = firsts_B[torch.linspace(0, len(firsts_B) - 1, _OPENINGS).long()]
        self.openings_BCYX, self.openings_BD = footage.bytes_BCYX[rows_B], self.facts(footage.cues[rows_B])

    def keyframe(self, frames_BCYX: Tensor, cues: Cues) -> Tensor:
        """Returns the keyframes of clips that begin from these real frames of these states."""
        return self.marked(to_patches(frames_BCYX), self.facts(cues), self._all_patches(len(frames_BCYX)))

    def borrowed_keyframe(self, cues: Cues) -> Tensor:
        """Where there is no real frame, a clip borrows the stored first frame whose state is nearest."""
        nearest_B = torch.cdist(self.facts(cues), self.openings_BD, p=1).argmin(1)
        frames_BSCQ = to_patches(self.openings_BCYX[nearest_B] / 255)
        return self.marked(frames_BSCQ, self.openings_BD[nearest_B], self._all_patches(len(nearest_B)))

    @torch.no_grad()
    def marked(self, real_BSCQ: Tensor, facts_BD: Tensor, patches_BS: Tensor) -> Tensor:
        """Gives some patches of real frames the fourth channel of a keyframe."""
        hidden_BD = self.encoder(squash(facts_BD))
        _, opacity_BS1Q = self.sprites(facts_BD[:, : self.numbers], hidden_BD, self.places_SQ2[patches_BS])
        return torch.cat([real_BSCQ, covered(opacity_BS1Q)], 2)

    def draw_patches(self, cues: Cues, key_BSCQ: Tensor, patches_BS: Tensor) -> Tensor:
        facts_BD = self.facts(cues)
        hidden_BD = self.encoder(squash(facts_BD))
        colours_BSCQ, opacity_BS1Q = self.sprites(facts_BD[:, : self.numbers], hidden_BD, self.places_SQ2[patches_BS])
        return colours_BSCQ + (1 - opacity_BS1Q) * self.scenery(key_BSCQ, hidden_BD, patches_BS)

    @torch.no_grad()
    def forward(self, cues: Cues, key_BSCQ: Tensor) -> Tensor:
        """Returns whole frames as [B, C, Y, X] bytes. One keyframe may serve them all."""
        count = len(cues.values_BNF)
        drawn_BSCQ = self.draw_patches(cues, key_BSCQ.expand(count, -1, -1, -1), self._all_patches(count))
        return to_frames((255 * drawn_BSCQ).round().clamp(0, 255).byte(), self.shape)

    def _all_patches(self, count: int) -> Tensor:
        return torch.arange(len(self.places_SQ2), device=self.places_SQ2.device).expand(count, -1)

    def to_checkpoint(self) -> Checkpoint:
        manifest = {
            "kind": KIND,
            "format": formats.current("video_renderer"),
            "spec": self.spec.to_json(),
            "size": {"rows": self.shape[0], "columns": self.shape[1], "width": self.width},
        }
        return Checkpoint(manifest, {"weights": pack(self.state_dict())})

    @staticmethod
    def from_checkpoint(checkpoint: Checkpoint) -> "VideoRenderer":
        manifest, size = checkpoint.manifest, checkpoint.manifest["size"]
        formats.require_readable("video_renderer", manifest["format"])
        renderer = VideoRenderer(WorldSpec.from_json(manifest["spec"]), (size["rows"], size["columns"]), size["width"])
        renderer.load_state_dict(unpack(checkpoint.files["weights"]))
        return renderer
