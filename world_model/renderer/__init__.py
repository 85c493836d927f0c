"""The renderer: generates each participant's frame from the shared state and that participant's last frames.

A frame is a square of patches. Further suffixes: S patches, with x the slower axis, and L a patch's latent.
"""
