import itertools
import random

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForMultipleChoice, AutoModelForSequenceClassification, AutoTokenizer

from rejoinder import KPRForMultipleChoice, PoDSForResponseSelection, Reader, UMSForPreTraining
from tests.helpers.reference_kpr import ReferenceKPR
from tests.helpers.tiny import ENCODERS, generate_context, generate_questions, generate_text, randomize_weights

LAYOUTS = ["shared", "joint"]
TOLERANCE = {"atol": 2e-4, "rtol": 1e-4}
QUESTIONS = generate_questions(random.Random(0), 4)


@torch.no_grad()
def run_model(model, inputs=QUESTIONS):
    return model(**model.processor(*inputs))


def run_reference(model, reference, context, question, option, ablated_fact=None):
    """Run the reference with the facts that are retrieved for this option in a batch of one."""
    facts = [[], []]
    if fact_tensors := model.processor([context], [question], [[option]]).get("facts"):
        indexes = (
            fact_tensors["indexes"][fact_tensors[side].flatten()].tolist() for side in ("of_context", "of_candidates")
        )
        facts = [[model.processor.retriever.knowledge[fact] for fact in side if fact >= 0] for side in indexes]
    return reference(context, question, option, *([fact for fact in side if fact != ablated_fact] for side in facts))


@torch.no_grad()
def assert_matches_reference(model, inputs=QUESTIONS):
    output, reference = run_model(model, inputs), ReferenceKPR(model)
    for row, (context, question, options) in enumerate(zip(*inputs, strict=True)):
        for column, option in enumerate(options):
            logit, pivots = run_reference(model, reference, context, question, option)
            assert_close(output.logits[row, column], logit, **TOLERANCE)
            assert [turn for turn in output.pivots[row, column].tolist() if turn >= 0] == pivots
        assert output.logits[row, len(options) :].isneginf().all()
    return output


@pytest.mark.filterwarnings("ignore:deberta")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("model_type", ENCODERS)
def test_forward_matches_reference(make_kpr, model_type, layout):
    output = assert_matches_reference(
        make_kpr(model_type, layout=layout, num_pivots=2, turn_embeddings=True, overlap_embeddings=True)
    )
    assert len({len(options) for options in QUESTIONS[2]}) > 1
    assert (output.facts >= 0).sum(-1).max() == 11


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("switches", list(itertools.product([False, True], repeat=3))[:-1])
def test_forward_matches_reference_for_each_ablation(make_kpr, layout, switches):
    settings = dict(zip(["use_duma", "use_pivots", "use_knowledge"], switches, strict=True))
    assert_matches_reference(make_kpr(layout=layout, num_pivots=2, **settings))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_forward_matches_reference_without_facts_and_with_padding(make_kpr, layout):
    rng = random.Random(1)
    context_without_facts, long_context = (
        [{"role": "a", "content": "?"}],
        [*generate_context(rng), *[{"role": "b", "content": "no " * 70}] * 2],
    )
    model = make_kpr(layout=layout)
    output = assert_matches_reference(model, ([context_without_facts], ["?"], [["!", "."]]))
    assert (output.facts == -1).all()
    mixed_inputs = (
        [context_without_facts, long_context, context_without_facts],
        ["?", generate_text(rng), "?"],
        [["!", "."], ["!"], [generate_text(rng, 30)] * 3],
    )
    assert_matches_reference(model, mixed_inputs)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_loss_and_gradients_match_reference(make_kpr, layout):
    model = make_kpr(layout=layout, num_pivots=2).train()
    reference = ReferenceKPR(model)
    logits = [
        torch.stack([run_reference(model, reference, context, question, option)[0] for option in options])
        for context, question, options in zip(*QUESTIONS, strict=True)
    ]
    expected = torch.stack([-row.log_softmax(0)[0] for row in logits]).mean()  # Eq. 11
    loss = model(**model.processor(*QUESTIONS), labels=torch.zeros(4, dtype=torch.long)).loss
    assert_close(loss, expected, **TOLERANCE)
    heads = [*model.fact_encoder.parameters(), *model.head.parameters()]
    gradients, expected_gradients = (
        torch.autograd.grad(value, [encoder.get_input_embeddings().weight, *heads])
        for value, encoder in ((loss, model), (expected, reference.encoder))
    )
    assert_close(gradients, expected_gradients, **TOLERANCE)
    assert all(gradient.any() for gradient in gradients[:4])


def test_from_pretrained_initializes_attention_to_identity_only_for_bare_encoder(encoders, knowledge, tmp_path):
    model = KPRForMultipleChoice.from_pretrained(encoders("bert"), knowledge=knowledge)
    assert all(
        weight.equal(torch.eye(32)) for weight in [*model.head.attention.parameters(), *model.fact_encoder.parameters()]
    )
    randomize_weights(model).save_pretrained(tmp_path)
    assert_close(KPRForMultipleChoice.from_pretrained(tmp_path).state_dict(), model.state_dict(), atol=0, rtol=0)


def record_batch_sizes(model):
    """Return a list to which each encoder call appends the sizes of its batches."""
    counts = []
    model.encoder.register_forward_pre_hook(lambda _, batches: counts.extend(len(batch.mask) for batch in batches))
    return counts


def test_shared_layout_encodes_each_dialogue_and_fact_once(make_kpr):
    model = make_kpr()
    counts, output = record_batch_sizes(model), run_model(model)
    assert counts == [3, sum(map(len, QUESTIONS[2])), len(output.facts.unique())]


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.fact_encoder.attention.value.weight[3, 5].add_(1),
        lambda model: model.get_input_embeddings().weight.data.mul_(2),
        lambda model: model.get_input_embeddings().weight.data[9, 5].add_(1e-4),
        lambda model: model.load_state_dict({name: weight * 1.1 for name, weight in model.state_dict().items()}),
        lambda model: model.to(torch.float64),
        lambda model: run_model(model.train()) and model.eval(),
    ],
)
def test_fact_encoder_invalidates_cache_when_model_changes(make_kpr, change):
    model = make_kpr()
    counts = record_batch_sizes(model)
    assert run_model(model).logits.equal(run_model(model).logits)
    assert len(counts) == 3 + 2
    with torch.no_grad():
        change(model)
    counts.clear()
    run_model(model)
    assert len(counts) == 3


def test_forward_sorts_facts_by_attention_weight(make_kpr):
    model = make_kpr(facts_per_dialogue=0, facts_per_option=3)
    inputs = [part[:1] for part in QUESTIONS]
    batch, head_inputs = model.processor(*inputs), []
    model.head.register_forward_pre_hook(lambda _, arguments: head_inputs.append(arguments[1]))
    output, attention = run_model(model, inputs), model.head.attention
    states, facts = head_inputs[0].states[0][head_inputs[0].mask[0]], head_inputs[0].facts[0]
    heads = zip(attention.query(states).chunk(4, -1), attention.key(facts).chunk(4, -1), strict=True)
    attention_weights = torch.stack([(query @ key.T / 8**0.5).softmax(-1) for query, key in heads]).mean((0, 1))
    indexes = batch["facts"]["indexes"][batch["facts"]["of_candidates"][0, 0]]
    assert output.facts[0, 0].tolist() == [*indexes[attention_weights.argsort(descending=True)].tolist(), -1]
    assert_close(output.fact_scores[0, 0, :3], attention_weights.sort(descending=True).values)


def test_forward_selects_nli_pivots_per_option(make_kpr, encoders, tmp_path):
    labels = {0: "entailment", 1: "contradiction", 2: "neutral"}
    nli = randomize_weights(AutoModelForSequenceClassification.from_pretrained(encoders("bert"), id2label=labels))
    tokenizer = AutoTokenizer.from_pretrained(encoders("bert"))
    for part in (nli, tokenizer):
        part.save_pretrained(tmp_path)
    model = make_kpr(pivot_selection="nli", nli_model=str(tmp_path), num_pivots=2)
    context, options = ["the door", "my bank card", "a dog"], ["yes", "no thanks", "hot water"]
    output = run_model(model, ([context], ["why"], [options]))
    for column, option in enumerate(options):
        pairs = tokenizer(context, [f"why {option}"] * 3, padding=True, return_tensors="pt")
        expected = nli(**pairs).logits.softmax(-1)[:, 0].topk(2)
        assert output.pivots[0, column].tolist() == expected.indices.tolist()
        assert_close(output.pivot_scores[0, column], expected.values)


def test_save_pretrained_pins_nli_revision(make_kpr, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "rejoinder.modeling.processing.nli.cached_file", lambda *_: f"cache/snapshots/{'a' * 40}/config.json"
    )
    make_kpr(pivot_selection="nli").save_pretrained(tmp_path)
    monkeypatch.delattr("rejoinder.modeling.processing.nli.cached_file")
    processor = KPRForMultipleChoice.from_pretrained(tmp_path).processor
    assert (processor.nli_model, processor.nli_revision) == ("cross-encoder/nli-MiniLM2-L6-H768", "a" * 40)


@pytest.mark.parametrize(
    ("settings", "context", "expected"),
    [
        ({}, ["M: yes", {"role": "F", "content": "no"}], "[CLS] man : yes woman : no [SEP]"),
        ({"spell_out_speakers": False}, ["M: yes", " ", "W: no"], "[CLS] m : yes w : no [SEP]"),
        ({"max_context_length": 6}, ["a: the door", "b: no"], "[CLS] b : no [SEP]"),
        ({}, [" "], "[CLS] [UNK] [SEP]"),
        ({}, ["[SEP]"], "[CLS] [ sep ] [SEP]"),
    ],
)
def test_processor_formats_dialogue(make_kpr, settings, context, expected):
    model = make_kpr(**settings)
    ids = model.processor([context], ["why"], [["no"]])["context"]["input_ids"][0]
    assert model.processor.tokenizer.decode(ids) == expected
    assert run_model(model, ([context], ["why"], [["no"]])).logits.isfinite().all()


def test_processor_truncates_longer_of_question_and_option(make_kpr):
    processor = make_kpr(max_reply_length=6).processor
    ids = processor([["hi"]], ["why " * 99], [["no", "yes " * 99]])["candidates"]["input_ids"][0]
    assert processor.tokenizer.batch_decode(ids) == ["[CLS] why why why no [SEP]", "[CLS] why why yes yes [SEP]"]


def test_from_pretrained_loads_knowledge_and_tagger_from_checkpoint(make_kpr, tmp_path, monkeypatch):
    model = make_kpr(facts_per_option=2)
    model.save_pretrained(tmp_path)
    monkeypatch.setattr("nltk.data.path", [])
    monkeypatch.delattr("nltk.download")
    before, after = run_model(model), run_model(AutoModelForMultipleChoice.from_pretrained(tmp_path))
    assert_close(dict(before), dict(after), atol=1e-6, rtol=0)
    assert "facts" in after

    (tmp_path / "knowledge.json").unlink()
    with pytest.raises(ValueError, match=r"has no knowledge\.json"):
        KPRForMultipleChoice.from_pretrained(tmp_path)


def test_from_pretrained_marks_head_untrained_when_branch_changes(make_kpr, tmp_path):
    make_kpr().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="untrained"):
        Reader.from_pretrained(tmp_path, use_knowledge=False)


@pytest.mark.parametrize("other_class", [UMSForPreTraining, PoDSForResponseSelection])
def test_from_pretrained_transfers_encoder_between_model_classes(make_model, other_class, knowledge, tmp_path):
    source = make_model(model_class=other_class)
    source.save_pretrained(tmp_path / "source")
    model = KPRForMultipleChoice.from_pretrained(tmp_path / "source", knowledge=knowledge)
    model.save_pretrained(tmp_path / "kpr")
    for loaded in (model, other_class.from_pretrained(tmp_path / "kpr")):
        assert_close(loaded.encoder.transformer.state_dict(), source.encoder.transformer.state_dict(), atol=0, rtol=0)
        assert loaded.processor.encode_contexts([["hi", "no"]]) == source.processor.encode_contexts([["hi", "no"]])
        assert not loaded.config.head_trained
    assert run_model(model).logits[0, 0].isfinite()


@torch.no_grad()
@pytest.mark.parametrize("layout", LAYOUTS)
def test_decisive_facts_match_leave_one_out_score_deltas(make_kpr, layout):
    model = make_kpr(layout=layout)
    output, reference, knowledge = run_model(model), ReferenceKPR(model), model.processor.retriever.knowledge
    for row, (context, question, options) in enumerate(zip(*QUESTIONS, strict=True)):
        score_deltas = {}
        for fact in output.facts[row, 0, :4].tolist():
            ablated_logit, _ = run_reference(model, reference, context, question, options[0], knowledge[fact])
            score_deltas[fact] = float(output.logits[row, 0] - ablated_logit) if fact >= 0 else 0
        expected = [
            fact for fact in sorted(score_deltas, key=score_deltas.get, reverse=True) if score_deltas[fact] >= 0.01
        ]
        assert [fact for fact in dict.fromkeys(output.decisive_facts[row, 0].tolist()) if fact >= 0] == expected
    assert 0 < (output.decisive_facts >= 0).sum() < (output.facts[..., :4] >= 0).sum()
