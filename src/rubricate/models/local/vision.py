"""Has an in-process vision model read a question that holds images."""

import inspect
import io
from typing import Any

import torch
import transformers

from rubricate.core import ContentError, Image, require_extra
from rubricate.core.images import pieces_of
from rubricate.models.local.checkpoint import Checkpoint
from rubricate.models.local.token_ids import Encoding
from rubricate.models.protocol import blind_judge_error


class Sight:
    """Runs a vision model on questions that hold images.

    Each question is read by itself, since every family of models places an image's tokens in its own way.
    """

    def __init__(self, checkpoint: Checkpoint, encoding: Encoding) -> None:
        config = checkpoint.config
        if config.is_encoder_decoder or type(config) not in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            raise blind_judge_error(checkpoint.name, "It is a model of text")
        require_extra("local", "An in-process judge of images", "PIL")
        self._checkpoint = checkpoint
        self._encoding = encoding
        self._processor = checkpoint.processor()
        self._weights: Any = None

    def inputs(self, text: str) -> Any:
        """Returns the tensors after which the model's next token is its answer.

        `text` is the whole question, with a placeholder where each image goes.
        """
        pieces = pieces_of(self._encoding.as_text(text))
        pictures = [_decode_image(piece) for piece in pieces if isinstance(piece, Image)]
        content = [
            {"type": "image"} if isinstance(piece, Image) else {"type": "text", "text": piece} for piece in pieces
        ]
        chat = self._encoding.before_the_answer([{"role": "user", "content": content}], self._processor)
        options = self._options_for(pictures)
        return self._processor(text=[chat], images=[pictures], add_special_tokens=False, return_tensors="pt", **options)

    def next_token(self, inputs: Any) -> torch.Tensor:
        """Returns the log probabilities of the token that follows."""
        if self._weights is None:
            self._weights = self._checkpoint.load_weights()
            # For text, some families load without their vision tower.
            if "pixel_values" not in inspect.signature(self._weights.forward).parameters:
                self._weights = self._checkpoint.load_as(transformers.AutoModelForImageTextToText)
        model = self._weights
        with torch.inference_mode():
            try:
                logits = model(**inputs.to(model.device, model.dtype), use_cache=False, logits_to_keep=1).logits
            except torch.OutOfMemoryError:
                raise ContentError("the judge ran out of memory; try smaller images or dtype bfloat16") from None
            log_probabilities: torch.Tensor = logits[0, -1].float().log_softmax(-1).cpu()
        return log_probabilities.clone()

    def _options_for(self, pictures: list[Any]) -> dict[str, bool]:
        """Returns the processor's options, which turn tiling off if every picture fits one tile.

        SmolVLM enlarges every picture, and cuts it into 17 tiles. One that fits a tile gains nothing by that.
        """
        tile = getattr(self._processor.image_processor, "max_image_size", None)
        fits = tile is not None and all(max(picture.size) <= tile["longest_edge"] for picture in pictures)
        return {"do_image_splitting": False} if fits else {}


def _decode_image(image: Image) -> Any:
    """Returns the image as an upright RGB picture, on a white background."""
    import PIL.Image
    import PIL.ImageOps

    try:
        stored = PIL.Image.open(io.BytesIO(image.content))
        picture = PIL.ImageOps.exif_transpose(stored).convert("RGBA")
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise ContentError(f"an image cannot be decoded: {error}") from None
    # What is transparent would otherwise turn black, and hide a black drawing.
    background = PIL.Image.new("RGBA", picture.size, "white")
    return PIL.Image.alpha_composite(background, picture).convert("RGB")
