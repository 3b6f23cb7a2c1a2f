"""The stored responses of a server: their conversations, and the model's states after them."""

import json
from collections import OrderedDict
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from rwkv_web.routes.http import HttpError, Json
from rwkv_web.serving.cache import PinnedStates
from rwkv_web.serving.replies.base import new_id

MAX_RESPONSES = 10_000
MAX_TEXT_BYTES = 64 << 20
MAX_STATE_BYTES = 128 << 20

_RESPONSE_PREFIX = "resp_"


def new_response_id() -> str:
    return new_id(_RESPONSE_PREFIX)


def item_id(prefix: str, response_id: str, index: int) -> str:
    """The id of a response's output item. It names the response, so the store needs no index."""
    return f"{prefix}_{response_id.removeprefix(_RESPONSE_PREFIX)}_{index}"


def response_id_of(item: str) -> str:
    """The id of the response that has the item with this id."""
    without_prefix = item.partition("_")[2]
    return _RESPONSE_PREFIX + without_prefix.partition("_")[0]


@dataclass(frozen=True)
class _Record:
    """A stored response. As ASCII JSON its size is exact, and no reader can change it."""

    response: str
    messages: str  # the chat up to the end of this reply, without the instructions

    @property
    def nbytes(self) -> int:
        return len(self.response) + len(self.messages)


class ResponseStore:
    """Responses in memory. The least recently used go when a limit is passed.

    States are far larger than texts and have a limit of their own, which the newest response's may
    pass alone. A conversation that has lost its states is only read again.
    """

    def __init__(
        self,
        max_responses: int = MAX_RESPONSES,
        max_text_bytes: int = MAX_TEXT_BYTES,
        max_state_bytes: int = MAX_STATE_BYTES,
    ) -> None:
        self.text_bytes = 0
        self.state_bytes = 0
        self._max_responses = max_responses
        self._max_text_bytes = max_text_bytes
        self._max_state_bytes = max_state_bytes
        # Both by the response's id, the first to be evicted first.
        self._records: OrderedDict[str, _Record] = OrderedDict()
        self._states: OrderedDict[str, PinnedStates] = OrderedDict()

    def response(self, response_id: str, option: str = "response_id") -> Json:
        """A stored response. `option` is the part of the request that names it."""
        response: Json = json.loads(self._use(response_id, option).response)
        return response

    def messages(self, response_id: str, option: str) -> list[Json]:
        """The chat that ends with a stored response."""
        messages: list[Json] = json.loads(self._use(response_id, option).messages)
        return messages

    def states_after(self, response_id: str) -> PinnedStates:
        """The states for a request that follows this response. There may be none."""
        states = self._states.get(response_id)
        return PinnedStates() if states is None else states.copy()

    def add(
        self, response: Json, messages: list[Json], states: PinnedStates, follows: str = ""
    ) -> bool:
        """Store a response, which `follows` the one with that id. False if it is too large."""
        record = _Record(json.dumps(response), json.dumps(messages))
        if record.nbytes > self._max_text_bytes:
            return False
        self._records[response["id"]] = record
        self._states[response["id"]] = states
        self.text_bytes += record.nbytes
        self.state_bytes += states.nbytes
        if follows in self._states:  # so that one long conversation does not evict all the others
            self._states.move_to_end(follows, last=False)

        while len(self._records) > self._max_responses or self.text_bytes > self._max_text_bytes:
            self.delete(next(iter(self._records)))
        while self.state_bytes > self._max_state_bytes and len(self._states) > 1:
            self._drop_states(next(iter(self._states)))
        return True

    def delete(self, response_id: str) -> None:
        self.text_bytes -= self._use(response_id, "response_id").nbytes
        del self._records[response_id]
        self._drop_states(response_id)

    def _use(self, response_id: str, option: str) -> _Record:
        if response_id not in self._records:
            raise not_stored(response_id, option)
        self._records.move_to_end(response_id)
        return self._records[response_id]

    def _drop_states(self, response_id: str) -> None:
        states = self._states.pop(response_id, None)
        if states is not None:
            self.state_bytes -= states.nbytes


def not_stored(name: str, option: str) -> HttpError:
    """The error for the id of a response, or of an item, that the store does not hold."""
    message = (
        f"{name!r:.80} is not stored. Responses are kept in memory, and the oldest are dropped. "
        "Send the whole conversation as input, or give store: false so that your client does."
    )
    if option == "previous_response_id":  # OpenAI's status and code, which clients recover from
        return HttpError(400, "previous_response_not_found", message, option=option)
    return HttpError(404, "response_not_found", message, option=option)


_STORES: WeakKeyDictionary[object, ResponseStore] = WeakKeyDictionary()


def store_of(owner: object) -> ResponseStore:
    """The store of an engine or of a directory of models, which lasts as long as that does."""
    return _STORES.setdefault(owner, ResponseStore())
