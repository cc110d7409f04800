"""The hyperparameters of a bank, which are saved with it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BankConfig:
    """The hyperparameters of scoring and fitting. A new field's default must reproduce the earlier behaviour.

    Attributes:
        popularity_weight: The weight in the prior of an entry's log count of `conversations`.
        rerank_popularity_weight: The multiple of that logit which reranking adds, as in formats 1 and 2.
        none_cosine: Without a fit, the cosine of a virtual entry that competes with the real ones, as in the banks
            of formats 1 and 2. It keeps the scale of their thresholds.
        duplicate_cosine: Two entries say the same if their centred vectors have this cosine.
        near_duplicate_cosine: The same for entries that share most of their words.
        draft_sentences: The number of a draft's finished sentences that are encoded as the newest turn.
        frequency_weight: The weight of an entry's overall frequency in a completion, beside its probability.
        acceptance_weights: The coefficients of `compute_acceptance_features`.
        fit_threshold: The threshold after a fit, unless the user has set one.
        hidden_size: The width of the residual network.
        max_vocabulary_size: The maximum number of tokens that it embeds.
        min_token_count: The number of texts in which a token must occur. A rarer one may identify a customer.
        input_dropout: The dropout rate of its inputs.
        hidden_dropout: The dropout rate of its hidden layer.
        learning_rate: AdamW's initial learning rate, which decays linearly.
        scalar_lr_multiplier: Multiplies it for the weights that all entries share.
        weight_decay: AdamW's minimum decay of the residual toward zero, in each step.
        epoch_weight_decay: Its minimum sum over an epoch, so that the few steps of small logs decay as much.
        batch_size: The maximum number of examples in a step.
        epochs: The number of passes over the examples.
        min_steps: Small logs get more passes, up to `max_epochs`, to reach this number of steps.
        max_epochs: See `min_steps`.
        sampled_entries: The number of negatives in the sampled softmax, which bounds the cost of a step.
        training_prior_weight: The weight of the ranker's similarity while the residual trains. It is below 1 because
            a fine-tuned ranker is over-confident on its training chats.
        unmatched_draft_rate: The ratio of the drafts followed by no entry that are kept. Each costs an encoder pass.
        swap_rate: The ratio of contexts that are repeated with another conversation's newest message, as "none".
        half_evidence_replies: The number of matched replies at which the residual has half its weight.
        half_rerank_replies: The number at which the ranker's reranking of the shortlist has half its weight.
        min_rerank_weight: Below this weight, reranking is skipped.
        max_unused_penalty: The maximum logit penalty for an entry that was in the bank but never in the logs. It
            is multiplied by the ratio of entries that they used, since logs of a few entries are a biased sample.
        calibration_penalty: The L2 penalty that holds the calibration at its defaults if few chats are held out.
        paraphrase_cosine: The cosine at which a logged reply can be a paraphrase of an entry that seems unused.
        triage_penalty: The ridge penalty of the message classifiers.
        min_triage_score: The lowest score, on a scale from 0 to 1, at which a message is sensitive.
        min_designation_score: The lowest score at which an entry is meant for such messages.
        sensitive_rate: The maximum ratio of logged messages that count as sensitive.
        off_topic_rate: The maximum ratio of logged messages that count as off-topic.
    """

    popularity_weight: float = 1.0
    rerank_popularity_weight: float = 0.0
    none_cosine: float | None = None
    duplicate_cosine: float = 0.95
    near_duplicate_cosine: float = 0.9
    draft_sentences: int = 1
    frequency_weight: float = 0.1
    acceptance_weights: tuple[float, ...] = (-0.17, 0.33, 0.27, 1.16, -0.89)
    fit_threshold: float = 0.01

    hidden_size: int = 128
    max_vocabulary_size: int = 4000
    min_token_count: int = 5
    input_dropout: float = 0.5
    hidden_dropout: float = 0.4
    learning_rate: float = 5e-3
    scalar_lr_multiplier: float = 10.0
    weight_decay: float = 0.1
    epoch_weight_decay: float = 20.0
    batch_size: int = 256
    epochs: int = 8
    min_steps: int = 600
    max_epochs: int = 50
    sampled_entries: int = 512
    training_prior_weight: float = 0.25
    unmatched_draft_rate: float = 0.25
    swap_rate: float = 0.05

    half_evidence_replies: int = 50
    half_rerank_replies: int = 300
    min_rerank_weight: float = 0.1
    max_unused_penalty: float = 4.0
    calibration_penalty: float = 10.0
    paraphrase_cosine: float = 0.6

    triage_penalty: float = 1.0
    min_triage_score: float = 0.35
    min_designation_score: float = 0.52
    sensitive_rate: float = 0.025
    off_topic_rate: float = 0.01

    def __post_init__(self) -> None:
        object.__setattr__(self, "acceptance_weights", tuple(self.acceptance_weights))  # JSON stores a list.
