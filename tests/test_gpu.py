"""CUDA compared with the CPU. These tests run only on a GPU host, and download nothing."""

import json

import pytest
import torch
from safetensors.torch import load_file
from transformers import pipeline

from dualft import load_data, load_model
from dualft.inference.builders import build_nlu_inference
from dualft.inference.options import InferenceOptions
from dualft.models.encoder_tagger import CrfTagger
from tests.distributed_utils import launch_distributed
from tests.gru_utils import GRU_CONVERGENCE_SETTINGS, GRU_VARIANTS, train_gru_model
from tests.testing_utils import (
    CAUSAL_LM_CONFIGS,
    compute_frame_accuracy,
    make_causal_trainer,
    make_toy_rows,
    save_tiny_causal_lm,
    train_causal_model,
    write_rows,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")
GPU_SETTINGS = {"use_cpu": False, "bf16": None}


@pytest.mark.parametrize("settings", [{}, {"sampled_tokens": 60}, {"lora": True, "learning_rate": 5e-3}], ids=str)
def test_train_uses_the_gpu_and_lowers_the_loss(get_base_model, tmp_path, settings):
    trainer = make_causal_trainer(
        get_base_model(),
        tmp_path,
        make_toy_rows(200),
        validation=make_toy_rows(30, seed=1),
        num_train_epochs=10,
        **GPU_SETTINGS,
        **settings,
    )
    initial_loss = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.model.device.type == "cuda"
    assert trainer.validation_scores["loss"] < 0.8 * initial_loss


@pytest.mark.parametrize("family", CAUSAL_LM_CONFIGS)
@pytest.mark.parametrize("hidden_size", [64, 256])
def test_gpu_scores_match_cpu_scores(tmp_path, family, hidden_size):
    rows = load_data(make_toy_rows(30)).rows
    base_model = save_tiny_causal_lm(tmp_path / "base", family, hidden_size=hidden_size)
    output_directory = tmp_path / "out"
    make_causal_trainer(base_model, output_directory, rows).save_model()
    pairs = [(row.text, row.frame) for row in rows]
    cpu_scores = load_model(output_directory, "cpu").nlu.score(pairs).detach()
    with torch.inference_mode():
        gpu_scores = load_model(output_directory).nlu.score(pairs)
    assert gpu_scores.is_cuda
    torch.testing.assert_close(gpu_scores.cpu(), cpu_scores, atol=0.2, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["causal", "tagged", "tagger"])
def test_model_trained_on_the_gpu_predicts_on_both_devices(get_base_model, encoder_dir, tmp_path, family):
    rows = make_toy_rows(400)
    if family in GRU_VARIANTS:
        settings = GRU_VARIANTS[family] | GRU_CONVERGENCE_SETTINGS[family]
        train_gru_model(tmp_path, rows, max_pieces=200, use_cpu=False, **settings)
    else:
        settings = GPU_SETTINGS | {"num_train_epochs": 40, "generation_share": 1}
        if family == "tagged":
            settings |= {"tagger": encoder_dir, "tagger_epochs": 15}
        train_causal_model(get_base_model(), tmp_path, rows, **settings)

    for device in ("cuda", "cpu"):
        nlu = pipeline("dual-nlu", model=tmp_path, device=device)
        nlg = pipeline("dual-nlg", model=tmp_path, device=device)
        assert compute_frame_accuracy(nlu, make_toy_rows(50, seed=1)) > 0.9
        assert "Oslo" in nlg("[flight; to: Oslo;]")["generated_text"]


@pytest.mark.slow
def test_cascade_on_the_gpu_matches_the_cpu(get_checkpoint):
    rows = load_data(make_toy_rows(30, seed=1)).rows
    texts = [row.text for row in rows]
    frames = [row.frame for row in rows]
    tagger_scores = {}
    parses = {}
    for device in ("cuda", "cpu"):
        model = load_model(get_checkpoint("tagged"), device)
        assert isinstance(model.tagger, CrfTagger)
        with torch.inference_mode():
            tagger_scores[device] = model.tagger(texts, frames).scores
        # By default, the causal LM does not run on such unambiguous utterances.
        parses[device] = build_nlu_inference(model, InferenceOptions(rerank=True))(texts)

    assert tagger_scores["cuda"].is_cuda
    torch.testing.assert_close(tagger_scores["cuda"].cpu(), tagger_scores["cpu"], atol=0.05, rtol=0)
    for gpu_beam, cpu_beam in zip(parses["cuda"], parses["cpu"], strict=True):
        assert gpu_beam[0].verified
        assert gpu_beam[0].target == cpu_beam[0].target
        assert gpu_beam[0].score == pytest.approx(cpu_beam[0].score, abs=0.1)


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="requires two CUDA devices")
def test_fsdp_and_ddp_produce_the_same_weights(get_base_model, tmp_path):
    data_path = write_rows(tmp_path / "rows.jsonl", make_toy_rows(60))
    arguments = ["recipes/finetune_gpt2.py", "--model", get_base_model(), "--data", data_path]
    arguments += ["--max_steps=2", "--optim=sgd", "--learning_rate=0.1", "--bf16=false"]
    weights = {}
    for config in ("ddp", "fsdp"):
        output_directory = tmp_path / config
        process = launch_distributed(*arguments, "--output_dir", output_directory, config=config, gpus=True)
        assert json.loads(process.stdout)["rows"] > 0
        weights[config] = load_file(output_directory / "model.safetensors")
    torch.testing.assert_close(weights["ddp"], weights["fsdp"], atol=1e-4, rtol=0)
