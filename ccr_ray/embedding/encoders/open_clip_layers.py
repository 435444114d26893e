"""Converts open_clip's and timm's vision transformers, or their layers, to those of `networks`."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from ccr_ray.embedding.encoders.networks import Architecture, ClipImage, Layer, SiglipImage

# For each kind of block: where its network keeps the blocks, and its names for a layer's parts.
_KINDS = {
    "transformer": ("ln_1", "attn.in_proj_", "attn.out_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"),
    "trunk.blocks": ("norm1", "attn.qkv.", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2"),
}
_OURS = ("layer_norm1", "", "self_attn.out_proj", "layer_norm2", "mlp.fc1", "mlp.fc2")


# Our name for each weight outside the layers -> theirs.
_CLIP = {
    "embeddings.patch_embedding.": "conv1.",
    "embeddings.position_embedding.weight": "positional_embedding",
    "embeddings.class_embedding": "class_embedding",
    "pre_layrnorm.": "ln_pre.",
    "post_layernorm.": "ln_post.",
    "projection": "proj",
}
_SIGLIP = {
    "embeddings.patch_embedding.": "trunk.patch_embed.proj.",
    "embeddings.position_embedding.weight": "trunk.pos_embed",
    "post_layernorm.": "trunk.norm.",
    "head.probe": "trunk.attn_pool.latent",
    "head.query.": "trunk.attn_pool.q.",
    "head.key_value.": "trunk.attn_pool.kv.",
    "head.attention.out_proj.": "trunk.attn_pool.proj.",
    "head.layernorm.": "trunk.attn_pool.norm.",
    "head.mlp.": "trunk.attn_pool.mlp.",
}


def own_network(visual: Any) -> ClipImage | SiglipImage | None:
    """The same network on the same weights, if it is a plain CLIP or SigLIP."""
    if (found := plain_layers(visual)) is None:
        return None
    path, layers = found
    clip = path == "transformer"
    weights: dict[str, torch.Tensor] = {}
    names = _CLIP if clip else _SIGLIP
    rest = {k: v for k, v in visual.state_dict().items() if not k.startswith(f"{path}.")}
    for ours, theirs in names.items():
        if not (keys := [key for key in rest if key.startswith(theirs)]):
            return None
        weights |= {f"vision_model.{ours}{key.removeprefix(theirs)}": rest.pop(key) for key in keys}
    if rest or (clip and visual.pool_type != "tok"):
        return None
    if clip:
        weights["visual_projection.weight"] = weights["vision_model.projection"].T.contiguous()
        architecture = Architecture(layers=0, heads=0, activation="", norm_eps=visual.ln_post.eps)
        return ClipImage(weights, architecture, layers)
    pool = visual.trunk.attn_pool
    if (activation := _activation(pool.mlp.act)) is None:
        return None
    for part in ("weight", "bias"):
        halves = [weights[f"vision_model.head.{name}.{part}"] for name in ("query", "key_value")]
        weights[f"vision_model.head.attention.in_proj_{part}"] = torch.cat(halves)
    positions = "vision_model.embeddings.position_embedding.weight"
    weights[positions] = weights[positions][0]
    architecture = Architecture(
        layers=0, heads=pool.num_heads, activation=activation, norm_eps=pool.norm.eps
    )
    return SiglipImage(weights, architecture, layers)


def plain_layers(network: Any) -> tuple[str, list[Layer]] | None:
    """The path of the layers in `network`, and the layers. None unless all are plain ones."""
    if type(network).__name__ == "VisionTransformer":
        path, blocks = "transformer", network.transformer.resblocks
    elif type(getattr(network, "trunk", None)).__name__ == "VisionTransformer":
        path, blocks = "trunk.blocks", network.trunk.blocks
    else:
        return None
    layers = [layer for block in blocks if (layer := _layer(block, _KINDS[path]))]
    return (path, layers) if len(layers) == len(blocks) else None


def _layer(block: Any, names: tuple[str, ...]) -> Layer | None:
    theirs, weights = block.state_dict(), {}
    if type(block).__name__ not in ("ResidualAttentionBlock", "Block"):
        return None
    if len(theirs) != 2 * len(names):  # It has extras, such as layer scales, or lacks biases.
        return None
    for name, ours in zip(names, _OURS, strict=True):
        for part in ("weight", "bias"):
            if ours:
                weights[f".{ours}.{part}"] = theirs[f"{name}.{part}"]
            else:
                for which, third in zip("qkv", theirs[name + part].chunk(3), strict=True):
                    weights[f".self_attn.{which}_proj.{part}"] = third
    activation = _activation(list(block.mlp.children())[1])
    if activation is None:
        return None
    eps = block.get_submodule(names[0]).eps
    heads = block.attn.num_heads
    return Layer(
        weights, "", Architecture(layers=1, heads=heads, activation=activation, norm_eps=eps)
    )


def _activation(module: nn.Module) -> str | None:
    if getattr(module, "approximate", None) == "tanh":
        return "gelu_pytorch_tanh"
    known = {"GELU": "gelu", "GELUTanh": "gelu_pytorch_tanh", "QuickGELU": "quick_gelu"}
    return known.get(type(module).__name__)
