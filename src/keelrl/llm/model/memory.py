"""Estimates a run's memory from the model's configuration, before any weight is loaded."""

from typing import NamedTuple

import torch
from transformers import AutoModelForCausalLM

from keelrl.common.processes import total_memory
from keelrl.errors import InputError
from keelrl.llm.model.distributed import Distributed
from keelrl.llm.model.loading import ModelSource
from keelrl.llm.settings import AlignSettings

LIBRARIES = 0.7e9  # bytes that PyTorch and Transformers take by themselves


class MemoryEstimate(NamedTuple):
    """The memory that each process needs and has, in bytes."""

    weights: float  # with their gradients, Adam's moments and the reference
    activations: float
    available: float
    parameters: int  # of the model

    @property
    def total(self) -> float:
        return LIBRARIES + self.weights + self.activations

    def __str__(self) -> str:
        return f"about {self.total / 1e9:,.1f} GB of memory, out of {self.available / 1e9:,.0f} GB"


def estimate_memory(
    source: ModelSource,
    settings: AlignSettings,
    distributed: Distributed,
    *,
    tokens: int,
    answer_tokens: int,
) -> MemoryEstimate:
    """Estimate a run's peak memory. The token counts are those of its largest forward pass."""
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(source.config)
    config = source.config.get_text_config()
    size = distributed.dtype.itemsize
    count = sum(weight.numel() for weight in model.parameters())
    # Each matrix outside the embeddings keeps its input or output for the backward pass.
    widths = sum(
        sum(x.shape) for x in model.parameters() if x.ndim == 2 and config.vocab_size not in x.shape
    )
    weights = count * size + 16 * settings.lora_rank * widths if settings.lora else count * 20
    kept = widths * (size + 0.7)
    if settings.gradient_checkpointing:
        layers = getattr(config, "num_hidden_layers", 1)
        kept = 2 * kept / layers + 4 * layers * config.hidden_size
    activations = tokens * kept + answer_tokens * config.vocab_size * 4 * size
    return MemoryEstimate(weights, activations, _available_memory(distributed), count)


def _available_memory(distributed: Distributed) -> float:
    if distributed.device.type == "cuda":
        return torch.cuda.get_device_properties(distributed.device).total_memory
    return total_memory() / distributed.size


def require_enough_memory(estimate: MemoryEstimate, settings: AlignSettings) -> None:
    """Refuse a run that is estimated not to fit, unless `check_memory` is off."""
    if estimate.total <= estimate.available or not settings.check_memory:
        return
    if LIBRARIES + estimate.weights < estimate.available:
        fix = "Use --set gradient_checkpointing=true, a smaller micro_batch or max_length"
    else:
        fix = "Use a smaller model" if settings.lora else "Drop --set lora=false"
    raise InputError(f"This needs {estimate}. {fix}; or try anyway, with --set check_memory=false.")
