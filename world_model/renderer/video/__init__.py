"""The video renderer learns from the frames of a simulator's own `render()`, and needs no adapter.

A frame has two layers: scenery, which may be copied from one real keyframe, and sprites that the state moves over it.
Frames are floats from 0 to 1. Further suffixes: C colours, Y rows, X columns, K sprites, S patches and Q their pixels.
"""
