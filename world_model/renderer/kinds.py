"""There are two kinds of renderer. One learns from an adapter's drawings, and the other from recorded frames."""

from world_model.renderer.drawn.model import Renderer
from world_model.renderer.video.model import KIND, VideoRenderer
from world_model.simulation.checkpoint import Checkpoint

AnyRenderer = Renderer | VideoRenderer


def renderer_from(checkpoint: Checkpoint) -> AnyRenderer:
    kind = VideoRenderer if checkpoint.manifest.get("kind") == KIND else Renderer
    return kind.from_checkpoint(checkpoint)
