"""Loads a model by hub name or from a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from rubricate.core import SettingsError, cached_property, logger
from rubricate.models.local.sharding import unsharded

# The width of a language model of about half a billion parameters.
_NARROW = 1024


class Checkpoint:
    """A model's config, tokenizer and weights.

    The small files load at once. The weights wait until a verdict is needed, which a cache may spare.
    """

    def __init__(self, name: str, device: str | None, dtype: str, role: str = "judge") -> None:
        self._role = role
        self.name = str(Path(name).expanduser()) if name.startswith("~") else name
        self.device = usable_device(device)
        self._dtype = _usual_dtype(self.device) if dtype == "auto" else dtype
        self.weights: Any = None
        with self._loading():
            self.config = transformers.AutoConfig.from_pretrained(self.name, trust_remote_code=False)
            config_file = Path(transformers.utils.cached_file(self.name, "config.json"))
        architectures = self.config.architectures or ()
        is_labelling = any(architecture.endswith("ForSequenceClassification") for architecture in architectures)
        self.is_classifier = is_labelling and role.endswith("judge")
        is_encoder = (
            type(self.config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not self.config.is_encoder_decoder
        )
        if is_encoder and not self.is_classifier:
            raise SettingsError(f"the {self._role} {self.name} is an encoder; it needs to be a model that writes text")
        self.identity = f"{self.name} {self._revision(config_file.parent)} {self._dtype}"

    def _revision(self, folder: Path) -> str:
        """Returns a text that changes whenever the model's files in `folder` do."""
        if not Path(self.name).is_dir():
            return folder.name  # the hub keeps each commit in a folder named by its hash
        files = [(file.name, file.stat()) for file in sorted(folder.iterdir()) if file.is_file()]
        return repr([(name, stat.st_size, stat.st_mtime_ns) for name, stat in files])

    @property
    def needs_short_prompts(self) -> bool:
        """Whether the model is an encoder-decoder or a tiny vision model, which long prompts confuse.

        Under a preface and triple quotes, flan-t5 misreads a reply, and a tiny vision model misses the image.
        """
        sees = type(self.config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        return bool(self.config.is_encoder_decoder or (sees and self.config.get_text_config().hidden_size < _NARROW))

    @cached_property
    def tokenizer(self) -> Any:
        with self._loading():
            return transformers.AutoTokenizer.from_pretrained(self.name, trust_remote_code=False)

    def processor(self) -> Any:
        with self._loading():
            return transformers.AutoProcessor.from_pretrained(self.name, trust_remote_code=False)

    def load_weights(self) -> Any:
        """Returns the model, which is loaded on the first call."""
        if self.weights is not None:
            return self.weights
        logger.info("Loading %s on %s. A hub model is downloaded on its first use.", self.name, self.device)
        self.weights = self.load_as(self._auto_class())
        return self.weights

    def _auto_class(self) -> Any:
        """Returns the class of transformers that loads this kind of model."""
        if self.is_classifier:
            return transformers.AutoModelForSequenceClassification
        if self.config.is_encoder_decoder:
            return transformers.AutoModelForSeq2SeqLM
        is_causal = type(self.config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        if not is_causal and type(self.config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            # Such as Mistral 3, which reads images too.
            return transformers.AutoModelForImageTextToText
        return transformers.AutoModelForCausalLM

    def load_as(self, loader: Any) -> Any:
        """Returns the model as the class `loader` loads it, on the device. Raises if any weight is missing."""
        with self._loading(), unsharded():
            model, report = loader.from_pretrained(
                self.name, dtype=getattr(torch, self._dtype), trust_remote_code=False, output_loading_info=True
            )
            model = model.to(self.device).eval()
        # transformers fills in missing weights at random, and the verdicts would be noise.
        if missing := min(report["missing_keys"], default=None):
            raise SettingsError(f"the {self._role} {self.name} is not a complete model: it has no {missing}")
        return model

    @contextmanager
    def _loading(self) -> Iterator[None]:
        """Silences transformers, whose warnings are harmless here, and turns its many errors into `SettingsError`."""
        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()
        try:
            yield
        except Exception as error:
            cause = f"{' '.join(str(error).split())[:300]} (A served model needs a base URL.)"
            raise SettingsError(f"cannot load the {self._role} {self.name!r}: {cause}") from error
        finally:
            transformers.logging.set_verbosity(verbosity)


def _usual_dtype(device: torch.device) -> str:
    """Returns bfloat16 where the device has it, and else float32. float16 would overflow in T5 and Gemma."""
    if device.type == "mps":
        return "bfloat16"
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return "bfloat16"
    return "float32"


def _best_device_name() -> str:
    if torch.cuda.is_available():
        return "cuda"
    if torch.backends.mps.is_available():
        return "mps"
    return "cpu"


def usable_device(name: str | None) -> torch.device:
    """Returns the named device, or with no name the best there is. Raises `SettingsError` if it does not work."""
    if name is None:
        name = _best_device_name()
    try:
        # Resolved to an index here, because the thread that runs the model has its own current device.
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SettingsError(f"cannot use the device {name!r}: {str(error).splitlines()[0][:200]}") from None
