"""Everything that a tuning run needs, checked and read before any work on the back end."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from rwkv_web.loaded import LoadedModel
from rwkv_web.runtime import Runner
from rwkv_web.tuning.datasets.reader import DatasetReader
from rwkv_web.tuning.datasets.split import DataSplit, read_split
from rwkv_web.tuning.example import Example
from rwkv_web.tuning.methods import TuningMethod, method_of
from rwkv_web.tuning.options import TuneOptions, read_options
from rwkv_web.tuning.progress import TuneProgress
from rwkv_web.tuning.saved_run import restore_run
from rwkv_web.tuning.start_state import open_start_state


@dataclass(frozen=True)
class TuningJob:
    """A run that is ready to begin, or to go on."""

    runner: Runner
    options: TuneOptions
    method: TuningMethod
    data: DataSplit
    identity: str  # which a saved run must have to be resumed
    progress: TuneProgress  # to go on from

    @property
    def longest_input(self) -> int:
        return max(example.inputs for example in (*self.data.training, *self.data.held_out))

    def batch_at(self, steps_done: int) -> list[Example]:
        examples = self.data.training
        return [examples[index] for index in self.options.batch_indices(steps_done, len(examples))]


async def prepare_job(model: LoadedModel, examples: object, given: Mapping[str, Any]) -> TuningJob:
    """Check the options of `Engine.tune`, and read the examples."""
    given = dict(given)
    reader = DatasetReader(model, given.pop("template", None), given.pop("thinking", None))
    max_length = given.pop("max_length", None)
    held_out = given.pop("held_out", None)
    state = given.pop("state", None)
    # A wrong option, or a model that cannot be tuned, is refused before the examples are read.
    method_of(model.runner, read_options(given, example_count=1))

    data = await read_split(reader, examples, max_length, held_out)
    options = read_options(given, len(data.training))
    start = await open_start_state(model, state)
    method = method_of(model.runner, options, start)
    identity = _identify_run(model.fingerprint_from(start), method, options, data)
    if options.resume is None:
        progress = TuneProgress.start(method.initial())
    else:
        progress = restore_run(options.resume, identity, method.size)
    return TuningJob(model.runner, options, method, data, identity, progress)


def _identify_run(
    fingerprint: str, method: TuningMethod, options: TuneOptions, data: DataSplit
) -> str:
    """A hash of all that must stay the same when a run resumes. Saved runs hold it."""
    trained_names = [each.name for each in method.trained]
    settings = (trained_names, options.rank, options.alpha, options.batch, options.seed)
    digest = sha256(repr((fingerprint, settings, len(data.training))).encode())
    for example in (*data.training, *data.held_out):
        digest.update(b"%d " % len(example.tokens))
        digest.update(example.tokens.tobytes())
        digest.update(example.scored.tobytes())
    return digest.hexdigest()
