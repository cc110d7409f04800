import json
import random
import shutil
import zipfile
from types import SimpleNamespace

import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from transformers import AutoTokenizer

from rejoinder import Ranker, ReplyBank
from rejoinder.cli.main import main
from rejoinder.export import compiled_export, inductor, runtime
from rejoinder.export.functions import ENCODE_TEXTS, POOL_CONTEXTS
from rejoinder.export.int8 import PolynomialGELU, quantize_encoder
from rejoinder.export.runtime import MANIFEST_NAME
from rejoinder.modeling.processing.style import NUM_STYLE_FEATURES
from tests.helpers.samples import ENTRIES, generate_chats
from tests.helpers.tiny import generate_groups, generate_text

TEXTS = [generate_text(random.Random(seed), 20) for seed in range(9)]


def test_onnx_export_matches_ranker_vectors(checkpoint, tmp_path):
    assert main(["export", checkpoint, "--format", "onnx", "--output-dir", str(tmp_path)]) == 0
    runtime = ReferenceEvaluator(onnx.load(tmp_path / "model.onnx"))
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    ranker = Ranker.from_pretrained(checkpoint, dtype="float32")
    for texts in (TEXTS, TEXTS[:1]):
        inputs = tokenizer(texts, padding=True, return_tensors="np", return_token_type_ids=False)
        (vectors,) = runtime.run(["reply_vectors"], dict(inputs))
        assert vectors == pytest.approx(ranker.encode_replies(texts), abs=1e-4)


@torch.no_grad()
def test_quantize_encoder_is_accurate_and_batch_invariant(make_model):
    model = make_model()

    def encode_texts(encoder, texts):
        return ENCODE_TEXTS.compute(encoder, {"texts": model.processor.prepare_texts(texts)})["vectors"]

    int8_encoder = quantize_encoder(model.encoder)
    vectors = encode_texts(int8_encoder, TEXTS)
    assert 0.999 < (vectors * encode_texts(model.encoder, TEXTS)).sum(-1).min() < 1
    torch.testing.assert_close(vectors[0], encode_texts(int8_encoder, TEXTS[:1])[0], atol=2e-3, rtol=0)


def test_polynomial_gelu_matches_gelu():
    states = torch.linspace(-50, 50, 10_001)
    torch.testing.assert_close(PolynomialGELU()(states), torch.nn.functional.gelu(states), atol=3e-4, rtol=0)


def test_export_error_names_layout_or_missing_compiler(checkpoint, make_model, tmp_path, monkeypatch, capsys):
    make_model(layout="joint").save_pretrained(tmp_path / "joint")
    assert main(["export", str(tmp_path / "joint"), "--format=onnx", f"--output-dir={tmp_path / 'out'}"]) == 1
    assert "`turns` layout" in capsys.readouterr().err
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert main(["export", checkpoint, "--format=compiled", f"--output-dir={tmp_path / 'out'}"]) == 1
    assert "no-such-compiler" in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("dtype", "has_vnni", "uses_library"),
    [(torch.uint8, False, True), (torch.uint8, True, False), (torch.float32, False, False)],
)
def test_select_gemm_kernel_uses_library_for_int8_without_vnni(monkeypatch, dtype, has_vnni, uses_library):
    monkeypatch.setattr(inductor, "has_vectorized_int8_gemm", lambda: has_vnni)
    library_call = object.__new__(inductor.ExternKernelCaller)
    generated_kernel = SimpleNamespace(input_nodes=[SimpleNamespace(get_dtype=lambda: dtype)])
    (choice,) = inductor.select_gemm_kernel([generated_kernel, library_call])
    assert choice is (library_call if uses_library else generated_kernel)


@pytest.fixture
def slow_function_names(monkeypatch):
    """Replaces the compiler and the clock. A function whose name is added to this set is slower than eager mode."""
    names = set()
    elapsed_seconds = [0.0]

    def read_clock():
        elapsed_seconds[0] += 1
        return elapsed_seconds[0]

    def compile_function(target, static_sizes, path, generate_gemms):
        path.touch()
        return {"inputs": [], "outputs": []}

    def load_function(path, signature):
        def run_function(batch):
            is_bulk = len(batch["texts"]["style_features"]) > 100
            is_slow = path.stem in names or (is_bulk and f"{path.stem} in bulk" in names)
            elapsed_seconds[0] += 1 if is_slow else -0.5

        return run_function

    monkeypatch.setattr(compiled_export, "time", SimpleNamespace(perf_counter=read_clock))
    monkeypatch.setattr(compiled_export, "_compile_function", compile_function)
    monkeypatch.setattr(compiled_export, "CompiledFunction", load_function)
    return names


def test_compile_model_discards_functions_slower_than_eager(make_model, tmp_path, slow_function_names):
    slow_function_names.add("encode_texts")
    results = compiled_export.compile_model(make_model(), tmp_path)
    assert [result.speedups["live"] for result in results] == [0.5, 2, 2]
    manifest = json.loads((tmp_path / MANIFEST_NAME).read_text())
    assert {path.stem for path in tmp_path.glob("*.pt2")} == manifest["functions"].keys()
    assert manifest["functions"].keys() == {"pool_contexts", "rank_candidates"}


def test_function_slower_in_bulk_runs_only_on_small_batches(make_model, tmp_path, slow_function_names, monkeypatch):
    slow_function_names.update(["encode_texts", "pool_contexts", "rank_candidates in bulk"])
    model = make_model()
    compiled_export.compile_model(model, tmp_path)
    model.save_pretrained(tmp_path)
    monkeypatch.setattr(runtime, "load_aoti_package", lambda path: None)
    ranker = Ranker.from_pretrained(tmp_path)
    assert len(ranker.rank(["hi"], list(map(str, range(128))))) == 128  # The stand-in package can't run.
    live_batch = ranker.text_encoder.build_batch([["hi"]], [TEXTS])
    assert ranker.text_encoder.compiled["rank_candidates"].is_faster_for(live_batch)


def test_compile_model_fails_if_no_function_is_faster(make_model, tmp_path, slow_function_names):
    slow_function_names.update(["encode_texts", "pool_contexts", "rank_candidates"])
    with pytest.raises(ValueError, match="slower than eager mode"):
        compiled_export.compile_model(make_model(), tmp_path)
    assert not list(tmp_path.iterdir())


def test_compile_model_times_encoder_against_int8(wide_model, tmp_path, slow_function_names, monkeypatch):
    baselines = []
    speedups = {"live": 2.0, "bulk": 2.0}
    monkeypatch.setattr(
        compiled_export, "_measure_speedups", lambda target, *_: baselines.append(target.eager_module) or speedups
    )
    assert compiled_export.compile_model(wide_model, tmp_path)[0].name == ENCODE_TEXTS.name
    assert baselines[0].is_quantized


@pytest.mark.skipif(not shutil.which("g++"), reason="there is no g++")
@torch.no_grad()
def test_compiled_function_matches_eager_mode_on_other_shapes(make_model, tmp_path):
    """The smallest real use of Inductor. The slow test compiles a whole model."""
    model = make_model(use_turn_layer=False, use_pivots=False, use_overlap=False)
    target = compiled_export.ExportTarget(POOL_CONTEXTS, model.scorer, model.scorer)
    static_sizes = {"roles": 2, "hidden": model.config.encoder_config.hidden_size, "style_features": NUM_STYLE_FEATURES}
    path = tmp_path / "pool_contexts.pt2"
    function = runtime.CompiledFunction(path, compiled_export._compile_function(target, static_sizes, path, True))
    for groups in (([["no"]], [["yes"]]), generate_groups(random.Random(0), 5)):
        batch = Ranker(model).text_encoder.build_batch(*groups)
        torch.testing.assert_close(function(batch), POOL_CONTEXTS.compute(model.scorer, batch))


@pytest.mark.slow
def test_compiled_model_matches_source_and_loads_its_banks(checkpoint, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(compiled_export.ExportResult, "is_faster", True)  # A tiny model's timings are arbitrary.
    monkeypatch.setattr(compiled_export.ExportResult, "is_faster_in_bulk", True)
    directory = tmp_path / "compiled"
    source = Ranker.from_pretrained(checkpoint, dtype="float32")
    assert main(["export", checkpoint, "--format=compiled", f"--output-dir={directory}"]) == 0
    assert "top choice is the same in" in capsys.readouterr().err

    # No parallel region has a thread count, and products are split although the tests run on one thread.
    code = ""
    for path in directory.glob("*.pt2"):
        with zipfile.ZipFile(path) as package:
            code += "".join(package.read(name).decode() for name in package.namelist() if name.endswith(".cpp"))
    assert f"tid < {inductor.GEMM_TASK_COUNT}" in code and "omp parallel num_threads" not in code

    compiled = Ranker.from_pretrained(directory)
    compiled.model.encoder.register_forward_hook(lambda *_: pytest.fail("the eager encoder ran"))
    groups = zip(*generate_groups(random.Random(0), 30), strict=True)
    examples = [{"context": context, "candidates": candidates} for context, candidates in groups]
    long_example = {"context": ["no"], "candidates": ["yes", " ".join(TEXTS * 8)]}
    for batch in (examples[:1], examples, [{"context": ["no"], "candidates": ["no"]}], [long_example]):
        assert compiled.score(batch) == [pytest.approx(scores, abs=0.1) for scores in source.score(batch)]
        for prediction, scores in zip(compiled.predict(batch), compiled.score(batch), strict=True):
            assert prediction.scores == pytest.approx(scores, abs=1e-3)

    source.text_encoder.cache = compiled.text_encoder.cache  # With the same vectors, the heads must agree.
    for entries, logs in (
        (TEXTS, None),
        (ENTRIES, generate_chats(30, seed=0)),
        (ENTRIES[5:6], generate_chats(30, seed=0)),
    ):
        bank = ReplyBank(source, entries)
        if logs:
            bank.fit(list(logs))
        bank_path = tmp_path / f"{len(entries)}-{bool(logs)}.bank"
        bank.save(bank_path)
        banks = [ReplyBank.load(bank_path, ranker) for ranker in (compiled, source)]
        for contexts in ([["no"]], [example["context"] for example in examples]):
            actual, expected = (
                [suggestion for suggestions in bank.suggest_many(contexts, threshold=0) for suggestion in suggestions]
                for bank in banks
            )
            for suggestion, reference in zip(actual, expected, strict=True):
                assert (suggestion["id"], suggestion["pivots"][0]) == (reference["id"], reference["pivots"][0])
                assert suggestion["confidence"] == pytest.approx(reference["confidence"], abs=1e-3)

    manifest = json.loads((directory / MANIFEST_NAME).read_text())
    for overrides, message in (
        ({"torch": "2.0"}, "compiled for torch 2.0"),
        ({"processor": ["warp"]}, "type of processor"),
        ({"format": 1}, "compiled format 1"),
    ):
        (directory / MANIFEST_NAME).write_text(json.dumps(manifest | overrides))
        with pytest.raises(ValueError, match=message):
            Ranker.from_pretrained(directory)
