"""Traces the encoder and the classifier to ONNX, from the code that every prediction runs."""

from __future__ import annotations

import copy
import logging
import warnings
from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn

from ccr_ray.core.errors import CCRError
from ccr_ray.embedding.encoders.image_tower import ImageTower
from ccr_ray.embedding.encoders.onednn import Int8Matrix
from ccr_ray.method.model import Model
from ccr_ray.method.novelty import unit_novelty

_OPSET = 20  # the first with GELU


class Embedder(nn.Module):
    """Pixels to the unit embeddings that a model takes. Regions are rounded as in a store."""

    def __init__(self, tower: ImageTower, regions: bool) -> None:
        super().__init__()
        matrices = (module for module in tower.modules() if isinstance(module, Int8Matrix))
        shared = {id(tensor): tensor for tensor in (*tower.parameters(), *tower.buffers())}
        self.tower = copy.deepcopy(tower, shared | {id(m): _IntegerProduct(m) for m in matrices})
        self.regions = regions

    def forward(self, pixels: Tensor) -> Tensor:
        if self.regions:
            return self.tower.codec.rounded(self.tower.with_regions(pixels)[1])
        pooled: Tensor = self.tower(pixels)
        return pooled


class _IntegerProduct(nn.Module):
    """An `Int8Matrix` in ONNX's own operator.

    Without VNNI, ONNX Runtime clips the rare pair of products that passes 16 bits. That costs less
    accuracy than weights of 7 bits would, and unsigned weights would be as slow as float32.
    """

    def __init__(self, matrix: Int8Matrix) -> None:
        super().__init__()
        self.weight = nn.Buffer(matrix.weight.flatten(1).T.contiguous())
        self.steps, self.bias = matrix.steps, matrix.bias

    def forward(self, x: Tensor) -> Tensor:
        sums = torch.onnx.ops.symbolic(
            "MatMulInteger",
            (x, self.weight),
            dtype=torch.int32,
            shape=(*x.shape[:-1], len(self.steps)),
            version=_OPSET,
        )
        return sums.float() * self.steps + self.bias


class Classifier(nn.Module):
    """Unit embeddings to the file's outputs, by name."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        model = self.model
        codes = model.codes_of(model.unit_scores(x))
        logits = model.head(codes)
        calibrated = model.class_directions is not None
        outputs = {
            "probabilities": model.probabilities(logits),
            "contributions": codes * model.weights.T[logits.argmax(dim=1)],
            "novelty": unit_novelty(model, x) if calibrated else logits[:, 0] * torch.nan,
        }
        if model.takes_regions and (grid := model.grid):
            maps = model.unit_region_scores(x).transpose(1, 2)
            outputs["maps"] = maps.unflatten(2, (grid.rows, grid.columns))
        return outputs


def trace(module: nn.Module, example: Tensor, name: str, outputs: Sequence[str]) -> onnx.ModelProto:
    """A graph from the input `name`, for any number of images. `example` must hold two or more."""
    for library in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                module.eval(),
                (example,),
                input_names=[name],
                output_names=outputs,
                dynamic_shapes=({0: "images"},),
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise CCRError(f"PyTorch cannot write this model or its encoder as ONNX: {cause}") from None
    assert program is not None
    graph = program.model_proto
    # These are stack traces, with this machine's paths.
    for part in (graph.graph, *graph.graph.node, *graph.graph.value_info):
        part.ClearField("metadata_props")
    return graph
