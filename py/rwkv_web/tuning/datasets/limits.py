"""How much data is taken. Evaluation streams its input, so only tuning has the last three."""

MAX_LINE_CHARACTERS = 16 << 20  # of a line of JSONL
MAX_FILE_BYTES = 64 << 20  # of what is held in memory at once: a JSON array, or all data to tune on

MAX_EXAMPLES = 200_000
MAX_TOKENS = 64 << 20  # in all the examples
MAX_LENGTH = 8192  # tokens in one example. The backward pass stores a state for each chunk of them.
DEFAULT_LENGTH = 1024  # RWKV-PEFT's context length
