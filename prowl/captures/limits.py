"""An import refuses what passes these limits, which bound its memory whatever the file holds."""

COLUMNS = 5000
DEPTH = 8  # of lists and objects in a row
ROW_CHARACTERS = 2**20
NAME_CHARACTERS = 200
EPISODES = 1_000_000
NAMES = 1_000_000  # of entities that take turns in slots
KINDS = 32
CHOICES = 512
EPISODE_STEPS = 100_000
EPISODE_NUMBERS = 8_000_000
RECORDING_NUMBERS = 40_000_000  # of a recording that is still to be cut into episodes
ENCODING_BYTES = 64 * 2**20  # of a file, which show its encoding
SPEC_BYTES = 4 * 2**20
SPEC_VALUES = 1_000_000
