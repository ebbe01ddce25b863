"""Loads a model by hub name or folder, without running any code that comes with it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import torch
import transformers
from peft import PeftConfig, PeftModel, load_peft_weights
from transformers import (
    AutoConfig,
    AutoTokenizer,
    PretrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_MASKED_LM_MAPPING_NAMES,
)

from keelrl.common.storage.align_history import best_model_path
from keelrl.common.storage.checksums import require_whole_model
from keelrl.common.storage.run_folder import RunFolder
from keelrl.errors import InputError, KeelError

DEFAULT_LENGTH = 1024
_HEAD_WEIGHTS = (".score.weight", ".classifier.weight", ".classifier.out_proj.weight")

# A Transformers model, with or without LoRA adapters.
Model: TypeAlias = PreTrainedModel | PeftModel


@dataclass(frozen=True)
class ModelSource:
    """A model that has been found, with its configuration and tokenizer but not its weights."""

    name: str  # as it was typed
    place: str  # its hub name or absolute path
    base: str  # the same as `place`, except for an adapter, where it is the underlying model
    config: PretrainedConfig
    tokenizer: PreTrainedTokenizerBase
    adds_head: bool = False  # it is an adapter that brings a classifier's head

    @property
    def is_adapter(self) -> bool:
        return self.base != self.place

    @property
    def is_classifier(self) -> bool:
        kinds = self.config.architectures or ()
        return self.adds_head or any(x.endswith("ForSequenceClassification") for x in kinds)

    @property
    def is_causal(self) -> bool:
        kind = self.config.model_type
        is_bidirectional = (
            kind in MODEL_FOR_MASKED_LM_MAPPING_NAMES or self.config.is_encoder_decoder
        )
        return kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not is_bidirectional

    @property
    def max_positions(self) -> int:
        """The longest sequence that the model accepts, in tokens."""
        most = getattr(self.config.get_text_config(), "max_position_embeddings", None) or 10**9
        return min(most, int(self.tokenizer.model_max_length))

    def length_limit(self, wanted: int | None) -> int:
        """Resolve the `max_length` setting for this model."""
        if wanted and wanted > self.max_positions:
            raise InputError(f"max_length must be at most {self.max_positions:,} for {self.name}.")
        return wanted or min(DEFAULT_LENGTH, self.max_positions)

    def load(self, auto_class: Any, dtype: torch.dtype, **options: object) -> PreTrainedModel:
        """Load the weights, frozen, with a Transformers class such as `AutoModelForCausalLM`.

        An adapter is merged into its base model. That is done in float32, so that no precision is
        lost.
        """
        if self.adds_head:
            options = {"num_labels": self.config.num_labels} | options
        with _explain_load_errors(self.name):
            load_dtype = torch.float32 if self.is_adapter else dtype
            model = auto_class.from_pretrained(
                self.base, dtype=load_dtype, trust_remote_code=False, **options
            )
            if self.is_adapter:
                adapter = PeftConfig.from_pretrained(self.place)
                if not self.adds_head:  # so that a language model's adapter fits a reward model
                    adapter.task_type = None
                model = PeftModel.from_pretrained(model, self.place, config=adapter)
                model = model.merge_and_unload()
                for weight in model.parameters():  # buffers, such as rotary tables, stay exact
                    weight.data = weight.data.to(dtype)
        return model.eval().requires_grad_(False)


def find_model(name: str) -> ModelSource:
    """Find a model by hub name, by a model's or adapter's folder, or by an alignment run."""
    path = Path(name).expanduser()
    if path.is_file():
        raise InputError(f"{name} is a file, not a model. Give a folder, or a name on the hub.")
    if not path.exists() and (name.startswith((".", "/", "~")) or name.count("/") > 1):
        raise InputError(f"{name} does not exist. Give a model's folder, or its name on the hub.")
    if RunFolder(path).holds_alignment():
        path = best_model_path(RunFolder(path))
    base = place = str(path.resolve()) if path.exists() else name
    with _explain_load_errors(name):
        adds_head = False
        if transformers.utils.find_adapter_config_file(place):
            adapter = PeftConfig.from_pretrained(place)
            base, adds_head = str(adapter.base_model_name_or_path), adapter.task_type == "SEQ_CLS"
        for folder in dict.fromkeys((place, base)):
            require_whole_model(Path(folder))
        config = AutoConfig.from_pretrained(base, trust_remote_code=False)
        if adds_head:
            config.num_labels = _head_outputs(name, place)
        tokenizer_place = place if Path(place, "tokenizer_config.json").exists() else base
        tokenizer = AutoTokenizer.from_pretrained(tokenizer_place, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{name} has no tokenizer. Save one into its folder.")
    return ModelSource(name, place, base, config, tokenizer, adds_head)


def _head_outputs(name: str, place: str) -> int:
    """The number of scores that a classifier's adapter gives, which only its weights record."""
    for key, weight in load_peft_weights(place, device="cpu").items():
        if key.endswith(_HEAD_WEIGHTS):
            return len(weight)
    raise InputError(
        f"{name} is an adapter without its scoring head. Save it with the head among its "
        "modules_to_save, or merge it into its base model."
    )


def unwrap_peft(model: Model) -> PreTrainedModel:
    """The Transformers model inside a PEFT wrapper. Its adapters stay active."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def require_causal_lm(source: ModelSource) -> None:
    """Refuse a model that cannot generate text from left to right."""
    if source.is_classifier or not source.is_causal:
        kind = (source.config.architectures or [source.config.model_type])[0]
        raise InputError(
            f"{source.name} is a {'classifier' if source.adds_head else kind}, not a causal "
            "language model. Give one such as HuggingFaceTB/SmolLM2-135M-Instruct."
        )


@contextmanager
def _explain_load_errors(name: str) -> Iterator[None]:
    try:
        yield
    except KeelError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise InputError(
            f"Cannot load the model {name}: {cause}\nCheck its name or folder, and the network. A "
            "private one needs `hf auth login`, and one that brings its own code is not supported."
        ) from None


@contextmanager
def isolated_torch_state(threads: int | None) -> Iterator[None]:
    """Silence the libraries and set the number of threads, for the length of the block.

    The caller's logging, threads and random state are restored afterwards.
    """
    logging = transformers.logging
    old_verbosity = logging.get_verbosity()
    old_threads = torch.get_num_threads()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(
        lambda make, args, options: make(*args, **options | {"disable": True})
    )
    torch.set_num_threads(threads or old_threads)
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.filterwarnings("ignore", module="peft|transformers")
            yield
    finally:
        logging.set_verbosity(old_verbosity)
        logging.set_tqdm_hook(hook)
        torch.set_num_threads(old_threads)
