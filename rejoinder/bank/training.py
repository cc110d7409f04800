"""Training a bank's residual network."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm.auto import tqdm

from ..modeling.matching.turn_features import TextFeatures
from ..modeling.processing.batches import PAD_INDEX
from .config import BankConfig
from .index import Index
from .residual import ResidualNetwork
from .scoring import select_columns
from .training_examples import TrainingExamples

_MIN_BATCH_SIZE = 64
_MIN_STEPS_PER_EPOCH = 100  # Smaller logs get smaller batches.


@torch.enable_grad()
def train_residual(
    examples: TrainingExamples, rows: Tensor, index: Index, entry_columns: Tensor, scale: float, progress: bool
) -> ResidualNetwork:
    """Train a network with a sampled softmax over its columns, and a binary loss for "none of these".

    Args:
        examples: The examples.
        rows: `(rows,)` indexes of those to train on.
        index: The entries and the config.
        entry_columns: `(entries,)` increasing column of each entry that those rows use, and otherwise `PAD_INDEX`.
        scale: The ranker's factor from a cosine to a logit.
        progress: Show a progress bar.

    Returns:
        The frozen network.
    """
    config = index.config
    entry_vectors = index.vectors[entry_columns != PAD_INDEX]
    column_count, vector_size = entry_vectors.shape
    targets = select_columns(entry_columns, examples.targets)
    vocabulary, idf = _build_vocabulary(examples.contexts.texts, config)
    network = ResidualNetwork(vocabulary, idf, column_count, vector_size, config.hidden_size)
    # Entries with similar vectors share evidence through this projection, which is folded in afterwards.
    projection = nn.Parameter(torch.zeros(vector_size, config.hidden_size))
    centered_vectors = entry_vectors - entry_vectors.mean(0)
    log_counts = targets[rows][targets[rows] != PAD_INDEX].bincount(minlength=column_count).log()

    batch_size = min(max(len(rows) // _MIN_STEPS_PER_EPOCH, _MIN_BATCH_SIZE), config.batch_size)
    step_count = math.ceil(len(rows) / batch_size)
    epochs = min(max(config.epochs, config.min_steps // step_count), config.max_epochs)
    optimizer = _create_optimizer([*network.parameters(), projection], config, step_count)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, epochs * step_count)
    for _ in tqdm(range(epochs), "Fitting", leave=False, disable=not progress):
        # Shuffled by conversation, so that the contexts of a batch share their turns.
        ranks = torch.randperm(int(examples.conversations.max()) + 1)[examples.conversations[rows]]
        for batch_rows in rows[ranks.argsort(stable=True)].split(batch_size):
            contexts = examples.contexts.select_rows(batch_rows)
            sent_columns = select_columns(entry_columns, contexts.sent_entries)
            states = network.compute_hidden_states(contexts, sent_columns, config.input_dropout)
            states = F.dropout(states, config.hidden_dropout)
            none_mask = targets[batch_rows] == PAD_INDEX
            loss = F.binary_cross_entropy_with_logits(
                network.compute_none_logits(states), none_mask.float(), examples.weights[batch_rows], reduction="sum"
            )

            positives = targets[batch_rows][~none_mask]
            columns, corrections = _sample_columns(positives, column_count, config.sampled_entries)
            states = states[~none_mask]
            logits = network.compute_logits(states, sent_columns[~none_mask], columns)[:, 0]
            queries = (
                states[:, 0] @ projection.T + config.training_prior_weight * scale * contexts.vectors[~none_mask, 0]
            )
            logits = logits + queries @ centered_vectors[columns].T + log_counts[columns] + corrections
            loss = loss + F.cross_entropy(logits, torch.searchsorted(columns, positives), reduction="sum")
            (loss / batch_size).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()

    network.eval().requires_grad_(False)
    network.entry_embeddings.add_(centered_vectors @ projection.detach())
    network.entry_biases.add_(log_counts)
    return network.half().float()  # Rounded as it is stored, so that saving changes no suggestion.


def _create_optimizer(parameters: list[nn.Parameter], config: BankConfig, steps_per_epoch: int) -> torch.optim.AdamW:
    """Adam moves each weight at a similar rate, and a scalar has to move further than an element of a matrix."""
    groups: list[dict[str, object]] = [
        {"params": [parameter for parameter in parameters if parameter.dim()]},
        {
            "params": [parameter for parameter in parameters if not parameter.dim()],
            "lr": config.scalar_lr_multiplier * config.learning_rate,
        },
    ]
    weight_decay = max(config.weight_decay, config.epoch_weight_decay / steps_per_epoch)
    return torch.optim.AdamW(groups, config.learning_rate, weight_decay=weight_decay, fused=True)


def _sample_columns(positives: Tensor, column_count: int, sample_size: int) -> tuple[Tensor, Tensor]:
    """Return sorted `(sampled,)` columns that include the `(batch_size,)` `positives`, and their logit corrections."""
    probability = min(1.0, sample_size / column_count)
    positive_mask = torch.zeros(column_count, dtype=torch.bool).index_fill(0, positives, True)
    columns = (positive_mask | (torch.rand(column_count) < probability)).nonzero()[:, 0]
    return columns, torch.where(positive_mask[columns], 0.0, -math.log(probability))


def _build_vocabulary(texts: TextFeatures, config: BankConfig) -> tuple[Tensor, Tensor]:
    """Return the `(vocabulary_size,)` sorted ids of the common tokens, at least one, and their IDF."""
    counts = texts.token_ids[texts.token_mask].bincount(minlength=1)
    size = min(int((counts >= config.min_token_count).sum()), config.max_vocabulary_size)
    token_ids = counts.topk(max(1, size)).indices.sort().values
    return token_ids, (1 + len(texts.token_ids) / counts[token_ids].clamp(min=1)).log()
