"""A real open_clip model that is small enough to load in an instant. Its weights are random."""

import json

import open_clip
import torch
from safetensors.torch import save_file


def write_tiny_clip(folder, *, seed=0, dim=16, preprocess=None, vision=None):
    """Save the model in `folder`, and return its spec."""
    model_cfg = {
        "embed_dim": dim,
        "vision_cfg": vision
        or {
            "image_size": 32,
            "patch_size": 8,
            "width": 32,
            "head_width": 16,
            "layers": 1,
        },
        "text_cfg": {
            "context_length": 16,
            "vocab_size": 49408,
            "width": 16,
            "heads": 2,
            "layers": 1,
        },
    }
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = open_clip.CLIP(**model_cfg)
    folder.mkdir(parents=True, exist_ok=True)
    config = {"model_cfg": model_cfg, "preprocess_cfg": preprocess or {}}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return f"local-dir:{folder}"
