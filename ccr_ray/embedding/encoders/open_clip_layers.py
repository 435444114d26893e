"""The layers of open_clip's and timm's vision transformers, as `networks.Layer`s."""

from __future__ import annotations

from typing import Any

from torch import nn

from ccr_ray.embedding.encoders.networks import Architecture, Layer

# For each kind of block: where its network keeps the blocks, and its names for a layer's parts.
_KINDS = {
    "transformer": ("ln_1", "attn.in_proj_", "attn.out_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"),
    "trunk.blocks": ("norm1", "attn.qkv.", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2"),
}
_OURS = ("layer_norm1", "", "self_attn.out_proj", "layer_norm2", "mlp.fc1", "mlp.fc2")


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
