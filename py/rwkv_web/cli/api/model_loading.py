"""The pool of `serve --api`: how each planned model is loaded, and the budget that they share."""

import argparse
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from rwkv_web.cli.api.arguments import DEFAULT_MAX_MEMORY
from rwkv_web.cli.api.log import Log
from rwkv_web.cli.api.model_plans import ModelPlan
from rwkv_web.cli.console.progress import ProgressLine
from rwkv_web.cli.console.text import format_bytes
from rwkv_web.cli.options.replies import given_settings
from rwkv_web.engine import Engine, load
from rwkv_web.errors import OptionError
from rwkv_web.routes import ModelPool, PoolEntry, ServedModel
from rwkv_web.serving import RequestContext
from rwkv_web.serving.requests import CHAT_DEFAULTS


def build_pool(plans: list[ModelPlan], arguments: argparse.Namespace, log: Log) -> ModelPool:
    largest = max(plans, key=lambda plan: plan.nbytes)
    budget = arguments.max_memory or max(DEFAULT_MAX_MEMORY, largest.nbytes)
    if largest.nbytes > budget:
        raise OptionError(
            f"{largest.name} takes {format_bytes(largest.nbytes)} with its states, and "
            f"--max-memory is {format_bytes(budget)}. Raise that, or give --quant.",
            reason="too-large",
            needed=largest.nbytes,
            limit=budget,
        )
    entries = [
        PoolEntry(plan.name, plan.names, plan.nbytes, partial(_load_family, plan, arguments))
        for plan in plans
    ]
    if len(plans) == 1:  # it is loaded before the server starts, and stays
        return ModelPool(entries, budget)
    return ModelPool(entries, budget, lambda change, name: log.write(f"{change} {name}"))


async def _load_family(plan: ModelPlan, arguments: argparse.Namespace) -> dict[str, ServedModel]:
    def context(name: str, chat_format: dict[str, Any]) -> RequestContext:
        defaults = chat_format | given_settings(arguments, CHAT_DEFAULTS)
        return RequestContext(
            ignore_unknown=True, model_name=name, defaults=defaults, system=arguments.system
        )

    async with AsyncExitStack() as undo:
        engine = await undo.enter_async_context(await _load_engine(plan, arguments))
        family = {plan.name: ServedModel(plan.name, engine, context(plan.name, {}))}
        for tune, chat_format in plan.tunes:
            state = None
            if tune.state is not None:
                state = await engine.load_state(tune.state, layout=tune.layout)
            lora = None
            if tune.lora is not None:
                lora = await engine.load_lora(**tune.lora)
            family[tune.name] = ServedModel(
                tune.name,
                engine,
                context(tune.name, chat_format),
                state=state,
                lora=lora,
                base_name=plan.name,
            )
        undo.pop_all()
    return family


async def _load_engine(plan: ModelPlan, arguments: argparse.Namespace) -> Engine:
    line = ProgressLine()

    def show_download(stage: str, done: int, total: int) -> None:
        if stage == "download":
            line.show(stage, done, total)

    try:
        return await load(
            plan.flags.source,
            backend=arguments.backend or "auto",
            quant=arguments.quant or "none",
            lora=plan.flags.merged_lora,
            lora_alpha=plan.flags.lora_alpha,
            tokenizer=plan.flags.tokenizer,
            layout=plan.flags.layout,
            on_progress=show_download,
        )
    finally:
        line.clear()
