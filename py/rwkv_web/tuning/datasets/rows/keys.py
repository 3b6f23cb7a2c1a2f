"""What happens to the keys that no reader takes.

A key that could change what is taught refuses its row, by name. One that cannot, such as an id,
is accepted. Datasets have columns of their own without end, and no trainer reads them, so an
unknown key of a row is reported. Within a message it may well mark what to learn, and is refused.
"""

import re

from rwkv_web.tuning.datasets.rows.fields import Fields

# A key that is one of these words, or ends in one, describes its example and is no part of it.
_METADATA_WORDS = frozenset(
    """
    id ids uid uuid idx index identifier hash key fingerprint number no
    source sources origin url link dataset file filename path split subset license licence title
    model generator provider author annotator creator username ip country state header
    score scores rating rank reward quality difficulty confidence votes likes logprobs
    category categories topic topics subject domain task type kind level tag tags lang language
    time timestamp date created updated at version format status
    meta metadata info note notes comment comments annotations citations
    count counter length len size usage turns temperature seed
    toxic redacted moderation verified
    """.split()  # noqa: SIM905
)
_METADATA_PREFIXES = ("_", "num_", "n_", "source_", "meta_", "score_", "__index_level")
_METADATA_KEYS = frozenset({"top_p", "top_k", "markdown", "cache_control", "eot"})

_PREFERENCE_KEY = re.compile(r"(chosen|rejected|preferred|non_preferred)(_|$)|margin$")
_EMBEDDING_KEY = re.compile(r"(positive|negative)_messages$")
_MEDIA_KEY = re.compile(
    r"(^|_)(image|img|video|audio|pixel)s?(_(url|path|file|data|base64|value|id)s?)?$|^objects$"
)
_LOSS_KEY = re.compile(
    r"(^|_)(loss|weights?|masks?|masked|labels|train|training|trainable|learn|skip|ignore|exclude)"
    r"(_|$)"
)
# With one of these words a key is about what is learnt, however it starts or ends: `loss_type`.
_NEVER_METADATA_KEY = re.compile(r"(^|_)(loss|weights?|masks?|masked|trainable)(_|$)")
# Parts of a prompt, and of a packed batch, that have no place in the row that they were left in.
_STRUCTURE_KEYS = frozenset(
    """
    system system_prompt system_message history tools functions tool_calls function_call documents
    response_prefix instructions reasoning_content reasoning thinking thought chat_template
    seq_lengths position_ids
    """.split()  # noqa: SIM905
)


def refuse_other_kinds(row: Fields) -> None:
    """Refuse a row that is meant for another kind of training, or another kind of model."""
    unread = row.unread()
    for key in unread:
        if _EMBEDDING_KEY.match(key):
            raise row.error(key, "marks data for an embedding model, which is not taken.")
        _refuse_media(row, key)
    if "completions" in unread and "labels" in unread:
        raise row.error("completions", "marks data for a reward model, which is not taken.")


def refuse_half_pair(row: Fields) -> None:
    """Refuse a row that is no pair, if it has a key of preference data."""
    for key in row.unread():
        if _PREFERENCE_KEY.match(key) and not _is_metadata(key):
            raise row.error(
                key,
                "marks preference data, but the row is no pair. Give it both chosen and rejected, "
                "or give the better reply as its only reply.",
            )


def finish_row(row: Fields) -> list[str]:
    """Judge a row's unread keys. Returns those that are accepted, but not known as metadata."""
    unknown = []
    for key in row.unread():
        if _is_metadata(key):
            continue
        if _is_structure(key) or _LOSS_KEY.search(key):
            raise row.error(
                key,
                "could change what is taught, and cannot be applied to this row. Remove the key.",
            )
        unknown.append(key)
    return unknown


def finish_nested(fields: Fields) -> None:
    """Refuse any unread key of a message, a content part or a tool, unless it is metadata."""
    for key in fields.unread():
        _refuse_media(fields, key)
        if not _is_metadata(key):
            raise fields.error(
                key, "is not known here, and could change what is taught. Remove the key."
            )


def _refuse_media(fields: Fields, key: str) -> None:
    if _MEDIA_KEY.search(key) and fields.peek(key) is not False:
        raise fields.error(
            key,
            "holds an image, audio or video, and the model reads only text. Leave such rows out.",
        )


def _is_structure(key: str) -> bool:
    # LLaMA-Factory's own columns start with "_", and ms-swift has `rejected_tools`.
    return key.lstrip("_").removeprefix("chosen_").removeprefix("rejected_") in _STRUCTURE_KEYS


def _is_metadata(key: str) -> bool:
    if _is_structure(key) or _NEVER_METADATA_KEY.search(key):
        return False
    last_word = re.split(r"[\s_.-]", key)[-1]
    return (
        last_word in _METADATA_WORDS or key in _METADATA_KEYS or key.startswith(_METADATA_PREFIXES)
    )
