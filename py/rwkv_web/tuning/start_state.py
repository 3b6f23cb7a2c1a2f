"""The state that the examples of a tuning run or an evaluation start from."""

from rwkv_web.loaded import LoadedModel
from rwkv_web.loaded.initial_state import open_initial_state
from rwkv_web.runtime import State
from rwkv_web.sources import DownloadOptions


async def open_start_state(model: LoadedModel, option: object) -> State:
    """Read the option `state`: a State, a file with one, or None for the model's initial state."""
    if option is not None and not isinstance(option, State):
        downloads = DownloadOptions(model.base.cache_downloads)
        initial = await open_initial_state(option, model.runner.model, downloads)
        option = initial.state
    return model.checked_state(option) or model.runner.initial_state
