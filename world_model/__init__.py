"""The learned world: spec, episodes, simulation model, world server, views, renderer and training.

Tensors carry their shape as a suffix, in this package and in `agents`:

    B batch       T time            N entities          P participants (the first P entities)
    F columns     C continuous ones A action columns    O observation columns
    H history     K neighbours      D features          G one kind's participants
"""
