"""Everything that a tuning run needs, checked and read before any work on the back end."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from rwkv_web.errors import Option, OptionError
from rwkv_web.loaded import LoadedModel
from rwkv_web.runtime import Runner
from rwkv_web.tuning.datasets.reader import READER_OPTIONS, DatasetReader
from rwkv_web.tuning.datasets.split import DataSplit, read_split
from rwkv_web.tuning.example import Example, Pair, Sample
from rwkv_web.tuning.methods import TuningMethod, method_of
from rwkv_web.tuning.options import TuneOptions, read_options
from rwkv_web.tuning.ordinary import OwnReplies
from rwkv_web.tuning.progress import TuneProgress
from rwkv_web.tuning.saved_run import RestoredRun, restore_run
from rwkv_web.tuning.selection import Selection
from rwkv_web.tuning.start_state import open_start_state

_PAIR_OPTIONS = ("beta", "ordinary", "ordinary_limit", "choices")
MIN_PAIR_CHUNK_TOKENS = 32  # so that short pairs do not have the ordinary replies read in crumbs


@dataclass(frozen=True)
class TuningJob:
    """A run that is ready to begin, or to go on."""

    runner: Runner
    options: TuneOptions
    method: TuningMethod
    data: DataSplit
    selection: Selection
    given_ordinary: list[Example]  # the caller's ordinary replies, for pairs
    own_replies: OwnReplies | None  # without those, if the model has a tokenizer
    identity: str  # which a saved run must have to be resumed
    progress: TuneProgress  # to go on from
    has_other_examples: bool  # than the saved run that it goes on from

    @property
    def longest_input(self) -> int:
        """The most tokens that are read without a break. A pair has one where it branches."""
        lengths = []
        for sample in (*self.data.training, *self.data.held_out):
            if isinstance(sample, Pair):
                lengths += [MIN_PAIR_CHUNK_TOKENS, sample.shared_inputs]
                lengths += [branch.inputs for branch in sample.branches]
            else:
                lengths.append(sample.inputs)
        return max(lengths)

    def batch_at(self, steps_done: int) -> list[Sample]:
        examples = self.data.training
        return [examples[index] for index in self.options.batch_indices(steps_done, len(examples))]


async def prepare_job(model: LoadedModel, examples: object, given: Mapping[str, Any]) -> TuningJob:
    """Check the options of `Engine.tune`, and read the examples."""
    given = {name: value for name, value in given.items() if value is not None}
    pair_options = [name for name in _PAIR_OPTIONS if given.get(name, False) is not False]
    given.setdefault("choices", "beta" in given)  # which means nothing without pairs
    reader = DatasetReader(model, **{name: given.pop(name, None) for name in READER_OPTIONS})
    max_length = given.pop("max_length", None)
    held_out = given.pop("held_out", None)
    ordinary = given.pop("ordinary", None)
    state = given.pop("state", None)
    # A wrong option, or a model that cannot be tuned, is refused before the examples are read.
    method_of(model.runner, read_options(given, example_count=1))

    data = await read_split(reader, examples, max_length, held_out)
    if pair_options and not data.has_pairs:
        raise OptionError(
            Option(pair_options[0]),
            " belongs to pairs of a chosen and a rejected reply, and these are ordinary examples. "
            "Leave it out.",
        )
    options = read_options(given, len(data.training), data.has_pairs)
    start = await open_start_state(model, state)
    method = method_of(model.runner, options, start)

    given_ordinary = []
    own_replies = None
    if ordinary is not None:
        given_ordinary = await _read_ordinary(reader, ordinary, max_length)
    elif data.has_pairs and model.base.tokenizer:
        own_replies = OwnReplies(model, start, reader)

    identity = _identify_run(model.fingerprint_from(start), method, options, data, given_ordinary)
    if options.resume is None:
        restored = RestoredRun(TuneProgress.start(method.initial()), has_other_examples=False)
    else:
        restored = restore_run(options.resume, identity, method.size)
    return TuningJob(
        runner=model.runner,
        options=options,
        method=method,
        data=data,
        selection=Selection.of(options, data),
        given_ordinary=given_ordinary,
        own_replies=own_replies,
        identity=identity,
        progress=restored.progress,
        has_other_examples=restored.has_other_examples,
    )


async def _read_ordinary(
    reader: DatasetReader, ordinary: object, max_length: object
) -> list[Example]:
    """The examples that the option `ordinary` names. Of pairs, their chosen replies."""
    dataset = await reader.read(ordinary, max_length)
    return [sample.sides[0] for sample in dataset.examples]


def _identify_run(
    fingerprint: str,
    method: TuningMethod,
    options: TuneOptions,
    data: DataSplit,
    ordinary: list[Example],
) -> str:
    """A hash of all that must stay the same when a run resumes. Saved runs hold it."""
    trained_names = [each.name for each in method.trained]
    settings = (trained_names, options.rank, options.alpha, options.batch, options.seed)
    digest = sha256(repr((fingerprint, settings, len(data.training))).encode())
    if data.has_pairs:
        digest.update(repr((options.beta, len(data.held_out))).encode())
    for sample in (*data.training, *data.held_out, *ordinary):
        for example in sample.sides:
            digest.update(b"%d " % len(example.tokens))
            digest.update(example.tokens.tobytes())
            digest.update(example.scored.tobytes())
    return digest.hexdigest()
