import json
import pickle

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
import transformers
from torch.testing import assert_close

import casn
from casn.data.images.feature_cache import FeatureCache, describe_backbone
from casn.errors import InputError
from casn.inference.checkpoint import read_checkpoint
from casn.models.text import load_text_backbone
from tune.search.plan import open_data
from tune.spec.model import load_network, note_cut_texts

WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "meal", "very"]
TEXTS = ["good", "very very bad film", "bad meal", "", "very good very good meal"]
TINY = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
TINY |= {"num_attention_heads": 2, "vocab_size": len(WORDS), "max_position_embeddings": 10}


def save(folder, kind="Bert", words=WORDS, pooling=None, **options):
    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}Config")(**TINY, **options)
    network = getattr(transformers, f"{kind}Model")(config).eval()
    network.save_pretrained(folder)
    if words:
        vocabulary = {word: number for number, word in enumerate(words)}
        transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    if pooling:
        modules = [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]
        (folder / "modules.json").write_text(json.dumps(modules))
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return network


def tokens_of(network, text):
    ids = [WORDS.index(word) for word in ["[CLS]", *text.split(), "[SEP]"]]
    return network(input_ids=torch.tensor([ids])).last_hidden_state[0]


@pytest.mark.parametrize(
    ("kind", "pooling", "pool"),
    [
        ("Bert", None, lambda tokens: tokens.mean(0)),
        ("FNet", None, lambda tokens: tokens.mean(0)),  # It has no attention to mask.
        ("Bert", {"pooling_mode_cls_token": True}, lambda tokens: tokens[0]),
        ("Bert", {"pooling_mode_max_tokens": True}, lambda tokens: tokens.amax(0)),
        ("Bert", {"pooling_mode": "lasttoken"}, lambda tokens: tokens[-1]),
    ],
)
def test_each_text_gets_the_features_that_it_has_alone(tmp_path, kind, pooling, pool):
    network = save(tmp_path, kind, pooling=pooling)
    backbone = pickle.loads(pickle.dumps(load_text_backbone(f"hf:{tmp_path}")))
    assert_close(backbone(TEXTS), torch.stack([pool(tokens_of(network, text)) for text in TEXTS]))


def declare(folder, *kinds):
    modules = json.loads((folder / "modules.json").read_text())
    modules += [{"path": kind, "type": f"sentence_transformers.models.{kind}"} for kind in kinds]
    (folder / "modules.json").write_text(json.dumps(modules))


def test_the_steps_that_a_model_declares_are_applied_in_order(tmp_path):
    network = save(tmp_path, pooling={"pooling_mode": "cls"})
    declare(tmp_path, "Dense", "Normalize")
    weight, bias = torch.randn(4, 16), torch.randn(4)
    config = {"in_features": 16, "out_features": 4, "bias": True}
    config["activation_function"] = "torch.nn.modules.activation.Tanh"
    (tmp_path / "Dense").mkdir()
    (tmp_path / "Dense/config.json").write_text(json.dumps(config))
    tensors = {"linear.weight": weight, "linear.bias": bias}
    safetensors.torch.save_file(tensors, tmp_path / "Dense/model.safetensors")
    dense = torch.stack([(weight @ tokens_of(network, text)[0] + bias).tanh() for text in TEXTS])
    expected = dense / dense.norm(dim=1, keepdim=True)
    assert_close(load_text_backbone(f"hf:{tmp_path}")(TEXTS), expected)


@pytest.mark.parametrize("kind", ["LSTM", "Dense"])
def test_a_step_that_cannot_be_applied_is_refused(tmp_path, kind):
    save(tmp_path, pooling={"pooling_mode": "cls"})
    declare(tmp_path, kind)
    with pytest.raises(InputError, match=kind):
        load_text_backbone(f"hf:{tmp_path}")


@pytest.mark.parametrize(("kind", "words"), [("Bert", 8), ("Roberta", 6)])
def test_a_long_text_is_cut_where_the_positions_end(tmp_path, kind, words):
    network, texts = save(tmp_path, kind), ["good " * words + "bad", "good " * words]
    backbone = load_text_backbone(f"hf:{tmp_path}")
    assert backbone.cut_short(texts) == [0]
    assert_close(backbone(texts)[0], tokens_of(network, texts[1]).mean(0))


def test_a_model_without_its_tokenizer_is_refused(tmp_path):
    save(tmp_path, words=None)
    with pytest.raises(InputError, match="tokenizer"):
        load_text_backbone(f"hf:{tmp_path}")


@pytest.fixture(scope="module")
def swept(tmp_path_factory, small, run_here):
    root, rng = tmp_path_factory.mktemp("text"), np.random.default_rng(0)
    save(root / "net")
    rows = [
        (domain, mood, f"{mood} {'very ' * rng.integers(3)}{rng.choice(['film', 'meal'])}")
        for domain in "abc"
        for mood in ["good", "bad"] * 10
    ]
    frame = pd.DataFrame(rows, columns=["domain", "label", "review"])
    frame.loc[:2, "review"] += " film" * 9
    frame.to_csv(root / "reviews.csv", index=False)
    spec = small(
        dataset=root / "reviews.csv",
        data={"text_column": "review"},
        model={"backbone": f"hf:{root / 'net'}"},
        algorithms=["erm"],
        search__trials=1,
        space={"lr": 0.003},
        selection="oracle",  # The last step: eight validation texts may all be right at the first.
        train__precision="fp32",
    )
    run_here(spec, root / "run")
    return spec, frame, casn.best_config(root / "run").checkpoint


def test_a_sweep_learns_from_texts_and_its_model_takes_them_in_any_form(swept, cli, caplog):
    spec, frame, checkpoint = swept
    model, held_out = casn.load_model(checkpoint), frame[frame["domain"] == "c"]
    assert model.predict(held_out)["label"].to_dict() == held_out["label"].to_dict()
    assert list(model.predict(["bad film", "Good meal"])["label"]) == ["bad", "good"]
    assert model(model.preprocess(["bad film", "good meal"])).argmax(1).tolist() == [0, 1]
    done = cli("predict", checkpoint, spec.dataset)
    assert done.status == 0
    assert done.out.splitlines()[-1].startswith("60,bad,")
    assert "3 of 60 texts cut short" in done.err + caplog.text


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("a good film " * 500, "a list of texts"),
        ([], "has no examples"),
        (["good", 3.5], "row 1 holds a float"),
        (pd.DataFrame({"words": ["good"]}), "no column review"),
    ],
    ids=["one string", "nothing", "a number", "another column"],
)
def test_what_holds_no_texts_is_explained(swept, inputs, message):
    with pytest.raises(InputError, match=message):
        casn.load_model(swept[2]).predict(inputs)


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("tokenizer", {"words": [*WORDS[:5], "bad", "good", *WORDS[7:]]}),
        ("pooling", {"pooling": {"pooling_mode": "cls"}}),
    ],
)
def test_the_same_weights_used_otherwise_share_no_cache_or_model(swept, tmp_path, key, change):
    spec, _, checkpoint = swept
    save(tmp_path, **change)
    data, other = open_data(spec), describe_backbone("", load_text_backbone(f"hf:{tmp_path}"))
    assert FeatureCache(data, read_checkpoint(checkpoint).header.backbone, "fp32").missing() == []
    assert len(FeatureCache(data, other, "fp32").missing()) == 6
    with pytest.raises(InputError, match=f"differs in its {key}"):
        casn.load_model(checkpoint, backbone=tmp_path)


def test_cut_texts_are_counted_in_a_warning_and_a_note(swept, caplog):
    note = "3 of 60 texts cut short at the backbone's limit of 10 tokens"
    assert note in note_cut_texts(open_data(swept[0]), load_network(swept[0])).notes
    assert note in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model.frozen": False}, "cannot be fine-tuned. Set `model.frozen: true`"),
        ({"model.backbone": "timm:resnet18"}, "needs a text encoder"),
        ({"model.image_size": 96}, "is for a backbone that takes images"),
    ],
)
def test_a_model_that_does_not_suit_text_is_refused(swept, change, message):
    with pytest.raises(InputError, match=message):
        open_data(casn.load_spec(swept[0], change))


def test_tfidf_is_judged_against_the_first_backbone(swept, run_here, tmp_path):
    changes = {"algorithms": ["erm", "tfidf"], "model.backbone": [swept[0].model.backbone]}
    run_here(casn.load_spec(swept[0], changes), tmp_path)
    verdicts = casn.load_results(tmp_path).verdicts()
    assert {*zip(verdicts["algorithm"], verdicts["baseline"], strict=True)} == {
        ("tfidf", "erm@net")
    }


def test_the_classifier_embeds_texts(swept):
    spec, frame, _ = swept
    model = casn.CaSNClassifier(
        algorithm="logistic", backbone=spec.model.backbone, data={"text_column": "review"}
    ).fit(frame, frame["label"], frame["domain"])
    assert pickle.loads(pickle.dumps(model)).score(frame[["review"]], frame["label"]) > 0.9
