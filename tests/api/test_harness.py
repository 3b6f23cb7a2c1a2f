"""lm-evaluation-harness on tasks of the test's own, with the options that the manual gives it."""

import asyncio
import json
import os
import re
import sys

import numpy as np
import pytest

from tests.support.samples import block_in

QUESTIONS = [
    {
        "text": "User: My name is Ada.\n\nAssistant:",
        "choices": ["Nice to meet", "Xq zz"],
        "right": 0,
    },
    {"text": "User: My name is Zoë.\n\nAssistant:", "choices": ["猫", "Nice to"], "right": 1},
    {"text": "", "choices": ["qqq", "User"], "right": 1},
]
TASKS = {
    "choose": {
        "output_type": "multiple_choice",
        "doc_to_choice": "choices",
        "doc_to_target": "right",
        "metric_list": [{"metric": "acc"}],
    },
    "write": {
        "output_type": "generate_until",
        "doc_to_target": "{{choices[right]}}",
        "generation_kwargs": {"until": ["\n\n"], "max_gen_toks": 30},
        "metric_list": [{"metric": "exact_match"}],
    },
    "read": {
        "output_type": "loglikelihood_rolling",
        "doc_to_target": "{{text}}Hello",
        "metric_list": [{"metric": "bits_per_byte"}],
    },
}


async def log_probability(engine, context, text):
    """From the logits, with no route and no `echo`."""
    before, scored = list(context.encode()) or [0], list(text.encode())
    rows = (await engine.logits(before + scored, all=True)).astype(np.float64)[len(before) - 1 : -1]
    rows -= np.log(np.exp(rows).sum(axis=1, keepdims=True))
    return rows[np.arange(len(scored)), scored].sum()


@pytest.mark.full  # test_routes and test_echo check the routes that it uses
async def test_the_harness_gets_the_models_own_scores_and_texts(api, engine, tmp_path):
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, QUESTIONS)))
    data = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "data.jsonl"}}}
    for name, task in TASKS.items():
        config = {"task": name, **data, "test_split": "test", "doc_to_text": "{{text}}", **task}
        (tmp_path / f"{name}.yaml").write_text(json.dumps(config))
    options = re.search(r"--model_args (\S+)", block_in("docs/api.md", "sh", "lm_eval"))[1]
    command = [
        "--model",
        "local-completions",
        "--model_args",
        options.replace("7958", str(api.port)),
    ]
    command += ["--tasks", *(f"{name}.yaml" for name in TASKS), "--batch_size", "3"]
    command += ["--log_samples", "--output_path", "out"]
    offline = {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    harness = await asyncio.create_subprocess_exec(
        *[sys.executable, "-m", "lm_eval", "run", *command],
        cwd=tmp_path,
        env={**os.environ, **offline, "NO_PROXY": "127.0.0.1"},
    )
    assert await harness.wait() == 0

    def answers(task):
        (log,) = tmp_path.glob(f"out/**/samples_{task}_*.jsonl")
        samples = [json.loads(line) for line in log.read_text("utf-8").splitlines()]
        assert len(samples) == len(QUESTIONS)
        return [(sample["doc"], sample["filtered_resps"]) for sample in samples]

    for question, scores in answers("choose"):
        expected = [
            await log_probability(engine, question["text"], f" {c}") for c in question["choices"]
        ]
        assert [float(score) for score, _ in scores] == pytest.approx(expected, abs=2e-3)
    for question, (score,) in answers("read"):
        expected = await log_probability(engine, "", f"{question['text']}Hello")
        assert float(score) == pytest.approx(expected, abs=2e-3)
    for question, (text,) in answers("write"):
        request = {"prompt": question["text"], "temperature": 0, "max_tokens": 30, "stop": "\n\n"}
        assert text == (await engine.completions.create(**request)).choices[0].text
