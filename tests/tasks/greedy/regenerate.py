"""Record transformers' greedy tokens for a random model. It needs the [peers] extra."""

import json
from pathlib import Path

import torch
import transformers

HERE = Path(__file__).parent
PROMPTS = [[20], [31, 12, 40, 9, 55, 17, 23, 60, 11]]
SETTINGS = [{"mem_len": mem_len} for mem_len in (None, 12, 5, 3, 1)]
SETTINGS += [{"mem_len": 6, "attn_type": "uni"}]


def main():
    torch.manual_seed(0)
    sizes = {"vocab_size": 64, "d_model": 16, "n_layer": 2, "n_head": 2, "d_inner": 24}
    model = transformers.XLNetLMHeadModel(transformers.XLNetConfig(**sizes))
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:  # sharp attention, so that each token depends on those before
            parameter.data.normal_(0, 0.6 if "rel_attn" in name else 0.3)
    model.save_pretrained(HERE)
    (HERE / "generation_config.json").unlink(missing_ok=True)
    cases = []
    for settings in SETTINGS:
        model = transformers.XLNetLMHeadModel.from_pretrained(HERE, **settings).eval()
        for prompt in PROMPTS:
            out = model.generate(
                torch.tensor([prompt]), max_new_tokens=24, do_sample=False, eos_token_id=None
            )
            tokens = out[0, len(prompt) :].tolist()
            cases.append(json.dumps({"settings": settings, "prompt": prompt, "tokens": tokens}))
    (HERE / "tokens.jsonl").write_text("\n".join(cases) + "\n")


if __name__ == "__main__":
    main()
