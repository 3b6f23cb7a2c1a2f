"""The peer: `llama-bench`, held to the adapter that our engine runs on."""

import json
import os
import re
import statistics
import subprocess

from bench.gpu.comparison.cases import Case, NotMeasured, Rates
from bench.support.gguf_files import llama_program

MAX_GRAPH_SPLITS = (
    2  # llama.cpp always looks embeddings up on the CPU, and runs the rest in one part
)


class LlamaBench:
    """llama.cpp's Vulkan back end on one adapter. Left alone, it would fall back on the CPU."""

    def __init__(self, adapter: str, software: bool) -> None:
        self.build = "an unknown build"  # until it has run
        self._adapter = adapter
        self._environment = dict(os.environ)
        if software:  # it lists a software adapter only if that is named
            self._environment.setdefault("GGML_VK_VISIBLE_DEVICES", "0")

    def rates(self, case: Case) -> Rates:
        options = f"-p {case.prompt_tokens} -n {case.reply_tokens} -r {case.rounds} -ngl 99"
        device = self._device_name()
        done = self._run("-m", str(case.path), "-dev", device, "-v", "-o", "json", *options.split())
        require_all_on_device(done.stderr)
        prompt, reply = json.loads(done.stdout)
        self.build = f"b{reply['build_number']} ({reply['build_commit']})"
        return Rates(
            decode=statistics.median(reply["samples_ts"]),
            prefill=statistics.median(prompt["samples_ts"]),
        )

    def _device_name(self) -> str:
        """llama.cpp's name for our adapter, such as Vulkan0."""
        listing = self._run("--list-devices").stdout
        devices = re.findall(r"^\s*(Vulkan\d+): (.*)$", listing, re.MULTILINE)
        for name, description in devices:
            if self._adapter in description:
                return str(name)
        found = "; ".join(description for _, description in devices) or "none"
        raise NotMeasured(f"it did not run on {self._adapter}. Its Vulkan devices are: {found}")

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [str(llama_program("llama-bench")), *arguments]
        try:
            done = subprocess.run(
                command,
                env=self._environment,
                capture_output=True,
                text=True,
                errors="replace",  # its log shows the vocabulary's tokens
                check=False,
            )
        except FileNotFoundError:
            raise NotMeasured("RWKV_WEB_LLAMA_CPP names no folder with llama-bench") from None
        if done.returncode:
            last_line = done.stderr.strip().rpartition("\n")[2]
            raise NotMeasured(f"it failed with status {done.returncode}: {last_line}")
        return done


def require_all_on_device(log: str) -> None:
    """Raise NotMeasured unless the log shows every layer, and every operation, on the device."""
    layers = re.search(r"offloaded (\d+)/(\d+) layers to GPU", log)
    if layers is None or layers[1] != layers[2]:
        raise NotMeasured("it did not run on the device: its log shows layers left on the CPU")
    splits = [int(count) for count in re.findall(r"graph splits = (\d+)", log)]
    if not splits or max(splits) > MAX_GRAPH_SPLITS:
        raise NotMeasured("it did not run wholly on the device: some operations went to the CPU")
