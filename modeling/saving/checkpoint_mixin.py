"""The methods with which a dialogue model saves, uploads and exports itself."""

import copy
import os
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo
from transformers import PreTrainedModel

from ...configuration.configuration_base import FORMAT_VERSION
from .checkpoints import CARD_NAME, list_files, read_card, set_auto_maps, stage_checkpoint, write_auxiliary_files
from .remote_code import is_builtin_class
from .uploads import upload_checkpoint

_UPLOAD_ARGUMENTS = (
    "private",
    "share_knowledge",
    "token",
    "revision",
    "create_pr",
    "commit_message",
    "commit_description",
)


class CheckpointMixin(PreTrainedModel):
    """Replaces the saving methods of `PreTrainedModel` with ones that write and upload complete checkpoints."""

    _card: str | None = None

    @classmethod
    def register_for_auto_class(cls, auto_class: str | type = "AutoModel") -> None:
        """Include this subclass's module in its checkpoints. Without this call, a user's code is never saved."""
        cls._exports_code = True

    @classmethod
    def exports_code(cls) -> bool:
        """Whether checkpoints of this class include its code."""
        return is_builtin_class(cls) or "_exports_code" in vars(cls)

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        is_main_process: bool = True,
        push_to_hub: bool = False,
        **kwargs: Any,
    ) -> None:
        """Write the weights, config, processor, code and card. An interrupted save never loads as a checkpoint.

        Args:
            save_directory: The checkpoint's directory.
            is_main_process: Whether this process writes, in distributed training.
            push_to_hub: Also upload the checkpoint, to `repo_id` or else under the directory's name.
            kwargs: Arguments of `push_to_hub` and of `PreTrainedModel.save_pretrained`.
        """
        directory = Path(save_directory)
        repo_id = kwargs.pop("repo_id", directory.absolute().name)
        upload_options = {name: kwargs.pop(name) for name in _UPLOAD_ARGUMENTS if name in kwargs}
        self.add_model_tags(kwargs.pop("tags", None) or [])
        if not is_main_process:
            super().save_pretrained(directory, is_main_process=False, **kwargs)
            return
        with stage_checkpoint(directory) as staging_directory:
            self.config.format_version = FORMAT_VERSION
            set_auto_maps(self)
            super().save_pretrained(staging_directory, **kwargs)
            write_auxiliary_files(self, staging_directory, directory)
            saved_paths = [directory / path for path in list_files(staging_directory)]
        if push_to_hub:
            upload_checkpoint(self, saved_paths, read_card(directory / CARD_NAME), repo_id, **upload_options)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        max_shard_size: int | str = "50GB",
        tags: str | list[str] | None = None,
        **kwargs: Any,
    ) -> CommitInfo:
        """Upload the checkpoint as one commit, with a handler for Inference Endpoints.

        Args:
            repo_id: The repository, which is created if necessary.
            max_shard_size: The size limit of a weights file.
            tags: Tags to add to the card.
            kwargs: `token`, `revision`, `create_pr`, `commit_message`, `commit_description`, and these two:
                `private`: Unless it is `False`, a new repository is private and a public one is refused.
                `share_knowledge`: Whether to upload private triples. Required if the model has any.

        Returns:
            The commit.
        """
        with tempfile.TemporaryDirectory() as temporary_name:
            directory = Path(temporary_name)
            self.save_pretrained(directory, max_shard_size=max_shard_size, tags=tags)
            return upload_checkpoint(self, directory.iterdir(), read_card(directory / CARD_NAME), repo_id, **kwargs)

    def export_encoder(self, directory: str | os.PathLike[str]) -> None:
        """Save the bare encoder and its tokenizer for any library, without the heads and feature embeddings."""
        self.export_tokenizer(directory)
        self.encoder.transformer.save_pretrained(directory)

    def export_tokenizer(self, directory: str | os.PathLike[str]) -> None:
        """Save the tokenizer without its reference to the processor class, which other libraries cannot import."""
        tokenizer = copy.deepcopy(self.processor.tokenizer)
        tokenizer._processor_class = None
        tokenizer.init_kwargs.pop("processor_class", None)
        tokenizer.save_pretrained(directory)
