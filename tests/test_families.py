"""Imported models against transformers."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers

from dragoman import Translator
from dragoman.bundle import WEIGHTS
from dragoman.errors import SetupError
from dragoman.model import hub
from dragoman.model.families import load_checkpoint
from dragoman.model.network import Transformer
from tests.support import models
from tests.support.text import SENTENCES

TEXTS = [*models.made_up_sentences(3), "Good morning, Zoë: it's 5 o'clock!", "  Deux   espaces…", "今天天气很好。"]


def assert_same_logits(folder):
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32).eval()
    ours = Transformer.from_checkpoint(load_checkpoint(folder))
    torch.manual_seed(0)
    source, target = torch.randint(4, 150, (2, 40)), torch.randint(4, 150, (2, 30))
    mask = torch.arange(40) < torch.tensor([[40], [11]])
    with torch.no_grad():
        wanted = theirs(input_ids=source, attention_mask=mask, decoder_input_ids=target).logits
        assert (ours(source, mask, target) - wanted).abs().max() < 1e-4 * wanted.abs().max()


def source_ids(folder, text, source, target):
    tokenizer = load_checkpoint(folder).tokenizer
    return [*tokenizer.prompt(source, target).encoder, *tokenizer.source.encode(text), tokenizer.vocabulary.end_id]


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_t5_with_real_weights(name):
    folder, theirs = hub.locate(name), transformers.AutoTokenizer.from_pretrained(name)
    assert_same_logits(folder)
    for text in TEXTS:
        assert source_ids(folder, text, "en", "fr") == theirs(f"translate English to French: {text}").input_ids


def test_fp32_greedy_output_is_that_of_transformers():
    name, texts = "google-t5/t5-small", SENTENCES[::7]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer([f"translate English to German: {text}" for text in texts], padding=True, return_tensors="pt")
    output = transformers.AutoModelForSeq2SeqLM.from_pretrained(name).generate(**inputs, max_new_tokens=60)
    with Translator(name, device="cpu", precision="fp32") as translator:
        found = translator.translate(texts, "de", format="raw", beam_size=1)["translations"]
    assert [one["text"] for one in found] == tokenizer.batch_decode(output, skip_special_tokens=True)


def test_marian_with_target_tokens(tmp_path):
    folder = models.write_marian(tmp_path, "en", "roa", tokens=[">>fra<<", ">>spa<<"])
    assert_same_logits(folder)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    for text in TEXTS:
        assert source_ids(folder, text, "en", "es") == theirs(f">>spa<< {text}").input_ids
    vocabulary = load_checkpoint(folder).tokenizer.vocabulary
    assert (list(vocabulary.targets), vocabulary.banned_ids) == (["fr", "es"], [theirs.pad_token_id])
    assert theirs.convert_tokens_to_ids(">>fra<<") not in source_ids(folder, ">>fra<< text", "en", "es")


@pytest.mark.parametrize("form", ["pickled", "sharded", "half"])
def test_other_forms_of_weights(marian, tmp_path, form):
    folder = shutil.copytree(marian, tmp_path / "copy", ignore=shutil.ignore_patterns("*.safetensors"))
    network = transformers.MarianMTModel.from_pretrained(marian)
    if form == "pickled":
        torch.save(network.state_dict(), folder / "pytorch_model.bin")
    else:
        network.to(torch.bfloat16 if form == "half" else torch.float32).save_pretrained(folder, max_shard_size="50KB")
    assert_same_logits(folder)


def test_code_in_a_checkpoint_never_runs(marian, tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    folder = shutil.copytree(marian, tmp_path / "copy", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save({"weight": Payload()}, folder / "pytorch_model.bin")
    with pytest.raises(SetupError, match="holds code"):
        load_checkpoint(folder)
    assert not (tmp_path / "ran").exists()


def test_nllb(tmp_path):
    codes = ["deu_Latn", "eng_Latn", "zho_Hans", "zho_Hant", "arb_Arab"]
    model, pieces = models.learn_pieces(models.made_up_sentences(500), 200, model_type="bpe")
    (tmp_path / "sentencepiece.bpe.model").write_bytes(model)
    (tmp_path / "special_tokens_map.json").write_text(json.dumps({"additional_special_tokens": codes}))
    config = transformers.M2M100Config(vocab_size=len(pieces) + 9, **models.bart_settings(models.TINY))
    models.seeded(transformers.M2M100ForConditionalGeneration, config).save_pretrained(tmp_path)
    assert_same_logits(tmp_path)

    theirs = transformers.NllbTokenizer.from_pretrained(tmp_path)(TEXTS[0], add_special_tokens=False).input_ids
    first = len(pieces) + 1  # As in the real model, whose 256,000 pieces are followed by ace_Arab at 256,001.
    assert source_ids(tmp_path, TEXTS[0], "en", "de") == [first + 1, *theirs, config.eos_token_id]
    with Translator(tmp_path, device="cpu", precision="fp32", cache_dir=tmp_path / "cache") as translator:
        assert translator.models()[0]["targets"] == ["de", "en", "zh-Hans", "zh-Hant", "ar"]
        assert translator.translate(TEXTS[0], "zh-TW", source="en")["translations"][0]["target"] == "zh-Hant"
    forced = load_checkpoint(tmp_path).tokenizer.prompt("en", "zh-Hant").decoder
    assert forced == (config.decoder_start_token_id, first + 3)


@pytest.mark.parametrize(
    ("name", "source", "target"),
    [("opus-mt-tc-big-fr-en", "fr", "en"), ("opus-mt-zh-en", "zh", "en"), ("m2m100_418M", "en", "de")],
)
def test_real_configs_and_tokenizers_with_seeded_weights(pytestconfig, tmp_path, name, source, target):
    if not (checkpoints := pytestconfig.getoption("checkpoints")):
        pytest.skip("needs --checkpoints")
    folder = shutil.copytree(Path(checkpoints) / name, tmp_path / name, copy_function=shutil.copyfile)
    config = transformers.AutoConfig.from_pretrained(folder)
    models.seeded(transformers.AutoModelForSeq2SeqLM.from_config, config).save_pretrained(folder)
    assert_same_logits(folder)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    for text in TEXTS:
        assert source_ids(folder, text, source, target) == theirs(text).input_ids
    with Translator(folder, device="cpu", cache_dir=tmp_path / "cache") as translator:
        assert translator.score("Bonjour.", "Hello.", target, source=source)["scores"][0]["score"] < 0


def test_a_sharded_checkpoint_gives_a_bundle_over_2_gb(pytestconfig, tmp_path):
    if not (checkpoints := pytestconfig.getoption("checkpoints")):
        pytest.skip("needs --checkpoints")
    folder = shutil.copytree(Path(checkpoints) / "m2m100_418M", tmp_path / "model", copy_function=shutil.copyfile)
    network = models.seeded(
        transformers.AutoModelForSeq2SeqLM.from_config, transformers.AutoConfig.from_pretrained(folder)
    )
    network.save_pretrained(folder, max_shard_size="700MB")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, src_lang="en", tgt_lang="de")
    inputs = tokenizer("Good morning.", text_target="Guten Morgen.", return_tensors="pt")
    with torch.no_grad():
        log_probs = network.eval()(**inputs).logits[0].log_softmax(-1).gather(1, inputs.labels.T)
    with Translator(folder, device="cpu", precision="fp32", cache_dir=tmp_path / "cache") as translator:
        (bundle,) = translator.bundles.values()
        (found,) = translator.score("Good morning.", "Guten Morgen.", "de", source="en")["scores"]
    assert (bundle.folder / WEIGHTS).stat().st_size > 2**31
    assert found["log_prob"] == pytest.approx(log_probs[1:].sum().item(), abs=0.01)  # The language's token is forced.
