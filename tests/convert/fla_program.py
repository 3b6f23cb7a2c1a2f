"""Run by test_fla.py, in a process of its own: Triton must be told to interpret before it loads.

For each folder: fla reads it and runs it, peft adapts it, and both save what they then hold.
"""

import json
import sys
from pathlib import Path

import numpy as np
import peft
import torch
from triton.runtime.autotuner import Autotuner

GROUP_NORM_EPS = 64e-5  # BlinkDL's. fla derives its own from `norm_eps`.


def untuned(self, *arguments, start=Autotuner.__init__, **options):
    """Timing a kernel's variants takes a GPU."""
    start(self, *arguments, **options)
    self.configs = self.configs[:1]


def main(tokens, *folders):
    Autotuner.__init__ = untuned
    import fla.models  # noqa: F401 (registers its models)
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    ids = torch.tensor([json.loads(tokens)])
    for folder in map(Path, folders):
        model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
        assert not any(report.values()), report
        for layer in model.model.layers:
            layer.attn.g_norm.eps = GROUP_NORM_EPS
        model.save_pretrained(folder / "saved")
        np.save(folder / "logits.npy", model.eval()(ids).logits[0])

        linear = [name for name, m in model.named_modules() if isinstance(m, torch.nn.Linear)]
        model = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=linear))
        for name, parameter in model.named_parameters():
            if "lora_B" in name:
                parameter.normal_(0, 0.02)
        model.save_pretrained(folder / "adapter")
        np.save(folder / "adapted.npy", model.merge_and_unload().eval()(ids).logits[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
