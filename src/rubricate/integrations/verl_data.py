"""verl's data set, with each row marked as for training or validation. verl does not tell a reward manager which."""

from typing import Any

from verl.utils.dataset.rl_dataset import RLHFDataset

from rubricate.core import SettingsError
from rubricate.integrations.verl import SPLIT_COLUMN

__all__ = ["Dataset"]


class Dataset(RLHFDataset):  # type: ignore[misc]
    """verl's `RLHFDataset`, with a column `rubricate_split` that is "train" or "eval". It is for `data.custom_cls`.

    Args:
        data_files: The files to read. Their rows are marked "eval" if they are the config's `val_files`.
        tokenizer: The policy's tokenizer.
        config: The `data` section of verl's config.
        **others: The other arguments of `RLHFDataset`.

    Raises:
        SettingsError: `val_files` is the same as `train_files`, so the two cannot be told apart.
    """

    def __init__(self, data_files: Any, tokenizer: Any, config: Any, **others: Any) -> None:
        if config.train_files == config.val_files:
            raise SettingsError("data.val_files is the same as data.train_files; validate on a copy under another name")
        self._split = "eval" if data_files == config.val_files else "train"
        super().__init__(data_files, tokenizer, config, **others)

    def __getitem__(self, at: int) -> dict[str, Any]:
        return {**super().__getitem__(at), SPLIT_COLUMN: self._split}
