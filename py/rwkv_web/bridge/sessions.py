"""One tab's use of a model that several tabs share."""

from dataclasses import replace
from typing import Any

from rwkv_web.backends.base import Confirm, always_confirm
from rwkv_web.engine import Engine
from rwkv_web.loaded.loading import with_initial_state


class SessionEngine(Engine):
    """An engine over another's weights, whose steps and prefix cache it shares.

    Its initial state, its LoRAs for requests and its stored responses are its own, and `interrupt`
    reaches only its own replies. It cannot change the weights: the client then moves to other ones.
    """

    def __init__(self, shared: Engine) -> None:
        model = shared.loaded
        super().__init__(replace(model, base=replace(model.base, loras={})), shared.service.cache)

    async def set_state(
        self, state: object, layout: str | None = None, *, confirm: Confirm = always_confirm
    ) -> None:
        changed = await with_initial_state(self._loaded, state, layout)
        await confirm()
        self._loaded = changed

    async def diagnostics(self) -> dict[str, Any]:
        return await super().diagnostics() | {"largest_batch": self._loaded.runner.largest_batch}

    async def dispose(self) -> None:
        """Free this session's LoRAs. The model stays for the others."""
        for lora in list(self._loaded.base.loras):
            await self.unload_lora(lora)
