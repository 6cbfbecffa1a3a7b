"""How much a submit file may ask of the reader. Each limit is far above real use; docs/submit-files.md lists them."""

from towline_wire.units import MB

MAX_FILE_SIZE = 64 * MB  # a submit file, an include or a command's output; items may be written inline
MAX_ITEM_LIST_SIZE = 1024 * MB
MAX_INCLUDE_DEPTH = 20
MAX_INCLUDES = 10_000
MAX_MACRO_DEPTH = 50
MAX_REFERENCES = 100_000  # macro references followed to expand one value
MAX_VALUE_LENGTH = 4 * MB
MAX_COLUMNS = 1024  # different per-task values in one queue statement
MAX_PATTERN_LENGTH = 1000  # in `queue matching`
MAX_FORMAT_WIDTH = 999
MAX_NAME_WARNINGS = 50  # of each kind: finding the nearest known name takes time
COMMAND_SECONDS = 600
