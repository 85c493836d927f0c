"""There are two kinds of renderer. One learns from an adapter's drawings, and the other from recorded frames."""

from world_model.checkpoint import Checkpoint
from world_model.renderer.model import Renderer
from world_model.renderer.video.model import KIND, VideoRenderer

AnyRenderer = Renderer | VideoRenderer


def renderer_from(checkpoint: Checkpoint) -> AnyRenderer:
    kind = VideoRenderer if checkpoint.manifest.get("kind") == KIND else Renderer
    return kind.from_checkpoint(checkpoint)
