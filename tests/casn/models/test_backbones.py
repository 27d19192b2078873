import json
import re
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
import transformers
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from casn.data.images.decode import ImageSource, content_digest
from casn.data.images.feature_cache import describe_backbone, embed, without_name
from casn.errors import InputError
from casn.models.backbones import Backbone, load_backbone
from casn.models.pretrained.request import Request

DINOV2 = "facebook/dinov2-small"
MEAN, STD = [0.2, 0.4, 0.6], [0.5, 0.25, 0.125]
TINY = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
TINY_VISION = TINY | {"image_size": 224, "patch_size": 56}


@pytest.fixture(autouse=True)
def no_downloads(tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError("the network is unreachable")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(torch.hub, "download_url_to_file", refuse)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))


@pytest.fixture(autouse=True)
def images():
    torch.manual_seed(0)
    return torch.randint(256, (2, 3, 224, 224), dtype=torch.uint8)


def normalised(images, mean=MEAN, std=STD):
    return torchvision.transforms.functional.normalize(images / 255, mean, std)


def save_transformers(network, folder, **processor):
    network.eval().save_pretrained(folder)
    processor |= {"image_processor_type": "ViTImageProcessor", "image_mean": MEAN, "image_std": STD}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return f"hf:{folder}"


def save_timm(architecture, folder):
    network = timm.create_model(architecture, num_classes=5).eval()
    config = {
        "architecture": architecture,
        "num_classes": 5,
        "pretrained_cfg": network.pretrained_cfg | {"mean": MEAN, "std": STD, "num_classes": 5},
    }
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(network.state_dict(), folder / "model.safetensors")
    return network


def save_torchvision(architecture):
    """Puts random weights where torchvision would have downloaded the first ImageNet ones."""
    network = torchvision.models.get_model(architecture).eval()
    url = torchvision.models.get_model_weights(architecture).IMAGENET1K_V1.url
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    path.parent.mkdir(parents=True)
    torch.save(network.state_dict(), path)
    return network


def test_transformers_gives_the_pooled_output(images, tmp_path):
    network = transformers.ViTModel(transformers.ViTConfig(**TINY_VISION, hidden_dropout_prob=0.5))
    backbone = load_backbone(save_transformers(network, tmp_path))
    assert_close(backbone(images), network(normalised(images)).pooler_output)


def test_weights_saved_in_half_precision_compute_in_single(images, tmp_path):
    network = transformers.ViTModel(transformers.ViTConfig(**TINY_VISION)).bfloat16()
    backbone = load_backbone(save_transformers(network, tmp_path))
    assert_close(backbone(images), network.float()(normalised(images)).pooler_output)


def test_a_processor_that_does_not_normalise_is_followed(images, tmp_path):
    network = transformers.ViTModel(transformers.ViTConfig(**TINY_VISION))
    backbone = load_backbone(save_transformers(network, tmp_path, do_normalize=False))
    assert_close(backbone(images), network(images / 255).pooler_output)


def test_a_classification_vit_gives_its_class_token_and_no_random_pooler(images, tmp_path):
    network = transformers.ViTForImageClassification(transformers.ViTConfig(**TINY_VISION))
    name = save_transformers(network, tmp_path)
    first, second = load_backbone(name), load_backbone(name)
    assert_close(first(images), network.vit(normalised(images)).last_hidden_state[:, 0])
    assert first.fingerprint() == second.fingerprint()


def test_a_convolutional_networks_pooled_map_is_flattened(images, tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    network = transformers.ResNetModel(config)
    backbone = load_backbone(save_transformers(network, tmp_path))
    assert_close(backbone(images), network(normalised(images)).last_hidden_state.mean((2, 3)))


def test_clip_gives_its_image_tower(images, tmp_path):
    config = transformers.CLIPConfig(text_config=TINY, vision_config=TINY_VISION)
    network = transformers.CLIPModel(config)
    backbone = load_backbone(save_transformers(network, tmp_path))
    assert_close(backbone(images), network.vision_model(normalised(images)).pooler_output)


def test_missing_weights_are_refused_and_not_filled_at_random(tmp_path):
    network = transformers.ViTModel(transformers.ViTConfig(**TINY_VISION))
    network.config.num_hidden_layers = 2
    with pytest.raises(InputError, match="lacks weights such as"):
        load_backbone(save_transformers(network, tmp_path))


def test_a_model_of_another_size_gets_its_own_unless_told(images, tmp_path):
    network = transformers.ViTModel(transformers.ViTConfig(**TINY_VISION | {"image_size": 112}))
    name, small = save_transformers(network, tmp_path), images[..., :112, :112]
    own, told = load_backbone(name), load_backbone(Request(name=name, image_size=224))
    assert (own.image_size, told.image_size) == (112, 224)
    assert_close(own(small), network(normalised(small)).pooler_output)
    expected = network(normalised(images), interpolate_pos_encoding=True).pooler_output
    assert_close(told(images), expected)


def test_a_size_that_a_model_cannot_take_is_refused_with_its_own(tmp_path):
    name = save_transformers(transformers.ViTModel(transformers.ViTConfig(**TINY_VISION)), tmp_path)
    with pytest.raises(InputError, match=r"images of 20 × 20 .* model.image_size .* such as 224"):
        load_backbone(Request(name=name, image_size=20))


@pytest.mark.parametrize(
    ("processor", "options"),
    [
        ("MobileViTImageProcessor", {}),
        ("EfficientNetImageProcessor", {"image_std": [0.47853944, 0.4732864, 0.47434163]}),
        ("EfficientNetImageProcessor", {"rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("ViTImageProcessor", {"do_rescale": False}),
    ],
    ids=["BGR", "divided twice", "offset", "not rescaled"],
)
def test_the_network_gets_the_pixels_of_its_own_processor(images, tmp_path, processor, options):
    transformers.ViTModel(transformers.ViTConfig(**TINY_VISION)).save_pretrained(tmp_path)
    processor = getattr(transformers, processor)(**options)
    processor.save_pretrained(tmp_path)
    backbone = load_backbone(f"hf:{tmp_path}")
    backbone.network = nn.Identity()
    pictures = [Image.fromarray(image.permute(1, 2, 0).numpy()) for image in images]
    expected = processor(pictures, do_resize=False, do_center_crop=False, return_tensors="pt")
    assert_close(backbone(images), expected["pixel_values"].flatten(1), rtol=1e-3, atol=2e-3)
    assert "pixels" in backbone.describe()


def test_a_timm_model_is_the_same_through_transformers(images, tmp_path):
    network = save_timm("test_resnet", tmp_path)
    expected = network.forward_head(network.forward_features(normalised(images)), pre_logits=True)
    assert_close(load_backbone(f"hf:{tmp_path}")(images), expected)


def test_a_processor_that_cannot_be_followed_is_refused(tmp_path):
    transformers.ViTModel(transformers.ViTConfig(**TINY_VISION)).save_pretrained(tmp_path)
    transformers.Siglip2ImageProcessor().save_pretrained(tmp_path)  # It makes a list of patches.
    with pytest.raises(InputError, match="has a processor that does more than to resize"):
        load_backbone(f"hf:{tmp_path}")


def test_without_a_class_token_the_tokens_are_averaged(images, tmp_path):
    network = transformers.IJepaModel(transformers.IJepaConfig(**TINY_VISION))
    backbone = load_backbone(save_transformers(network, tmp_path))
    assert_close(backbone(images), network(normalised(images)).last_hidden_state.mean(1))
    assert backbone.describe()["pooling"] == "mean of the tokens"


def test_an_identity_leaves_out_the_usual_pixels_and_pooling(tmp_path):
    network = transformers.ViTForImageClassification(transformers.ViTConfig(**TINY_VISION))
    identity = describe_backbone("", load_backbone(save_transformers(network, tmp_path)))
    assert identity.keys() == {"name", "weights", "architecture", "image_size", "preprocessing"}


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
@pytest.mark.parametrize("file", ["weights.safetensors", "last.pt"])
def test_a_weights_file_fills_a_named_architecture(images, tmp_path, architecture, file):
    network = timm.create_model(architecture, num_classes=5).eval()
    safetensors.torch.save_file(network.state_dict(), tmp_path / "weights.safetensors")
    saved = {"epoch": 3, "state_dict": nn.ModuleDict({"module": network}).state_dict()}
    torch.save(saved, tmp_path / "last.pt")
    backbone = load_backbone(Request(name=f"timm:{architecture}", weights=tmp_path / file))
    if architecture == "test_vit":
        network.set_input_size(224)
    pixels = normalised(images, network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
    expected = network.forward_head(network.forward_features(pixels), pre_logits=True)
    assert_close(backbone(images), expected)


def test_torchvision_takes_a_weights_file(images, tmp_path):
    network = torchvision.models.shufflenet_v2_x0_5(num_classes=3).eval()
    torch.save(network.state_dict(), tmp_path / "mine.pth")
    request = Request(name="torchvision:shufflenet_v2_x0_5", weights=tmp_path / "mine.pth")
    network.fc = nn.Identity()
    expected = network(normalised(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    assert_close(load_backbone(request)(images), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: dict(list(state.items())[1:]), "does not fit .* lacks conv1.0.weight"),
        (lambda state: state | {"bn1.bias": torch.ones(1)}, r"bn1.bias in the shape \(1,\)"),
        (lambda state: state | {"layer1.7.conv1.weight": torch.ones(1)}, "also has layer1.7"),
        (lambda state: nn.Linear(1, 1), "holds no weights that can be read safely"),
    ],
    ids=["too few", "another width", "a deeper network", "a pickled module"],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, change, message):
    torch.save(change(timm.create_model("test_resnet").state_dict()), tmp_path / "weights.pt")
    with pytest.raises(InputError, match=message):
        load_backbone(Request(name="timm:test_resnet", weights=tmp_path / "weights.pt"))


def test_timm_gives_the_features_before_the_classifier(images, tmp_path):
    network = save_timm("test_resnet", tmp_path)
    expected = network.forward_head(network.forward_features(normalised(images)), pre_logits=True)
    assert_close(load_backbone(f"timm:{tmp_path}")(images), expected)


def test_a_timm_transformer_of_another_size_is_fitted_to_224(images, tmp_path):
    network = save_timm("test_vit", tmp_path)  # Its own size is 160.
    network.set_input_size(224)
    expected = network.forward_head(network.forward_features(normalised(images)), pre_logits=True)
    assert_close(load_backbone(f"timm:{tmp_path}")(images), expected)


def test_torchvision_gives_the_features_before_the_classifier(images):
    network = save_torchvision("resnet18")
    network.fc = nn.Identity()
    expected = network(normalised(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    assert_close(load_backbone("torchvision:resnet18")(images), expected)


@pytest.mark.parametrize("name", ["mobilenet_v3_large", "mobilenet_v3_large.imagenet1k_v1"])
def test_torchvision_takes_the_first_imagenet_weights_unless_told(images, name):
    save_torchvision("mobilenet_v3_large")  # torchvision's default is the second, which is absent.
    # Of the classifier's two linear layers, only the last goes.
    assert load_backbone(f"torchvision:{name}")(images).shape == (2, 1280)
    with pytest.raises(InputError, match=r"network is unreachable.*weights can be downloaded"):
        load_backbone("torchvision:mobilenet_v3_large.imagenet1k_v2")


def test_a_torchvision_model_without_a_linear_classifier_is_refused():
    save_torchvision("squeezenet1_1")
    with pytest.raises(InputError, match="has no linear classifier to remove"):
        load_backbone("torchvision:squeezenet1_1")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet50", "'resnet50' must name its library and model, as in hf:"),
        ("keras:resnet50", "must name its library and model"),
        ("timm:", "must name its library and model"),
        ("timm:resnet51x", "timm:resnet51x could not be loaded"),
        ("hf:{folder}", "hf:{folder} could not be loaded"),
        ("torchvision:resnt50", "torchvision has no model resnt50. Did you mean resnet50?"),
        ("torchvision:resnet18.v9", "resnet18 has no weights V9. Choose from IMAGENET1K_V1"),
    ],
)
def test_a_wrong_name_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=re.escape(message.format(folder=tmp_path))):
        load_backbone(name.format(folder=tmp_path))


def test_the_fingerprint_follows_the_values_and_not_the_parameters_names():
    network = nn.Conv2d(3, 4, 1)
    original = Backbone(network, MEAN, STD).fingerprint()
    renamed = nn.ParameterList([network.bias, network.weight])
    assert Backbone(renamed, MEAN, STD).fingerprint() == original
    assert Backbone(network, MEAN, [1, 1, 1]).fingerprint() != original
    with torch.no_grad():
        network.bias[-1] += 1e-4
    assert Backbone(network, MEAN, STD).fingerprint() != original


def test_dinov2_features_match_the_reference_table(shared, unavailable):
    for file in ("config.json", "preprocessor_config.json", "model.safetensors"):
        if not isinstance(huggingface_hub.try_to_load_from_cache(DINOV2, file), str):
            unavailable(f"needs {DINOV2} in the Hugging Face cache")
    kinds = ["art_painting/dog", "cartoon/guitar", "photo/horse", "sketch/house"]
    files = [min((shared / "data/pacs-mini" / kind).iterdir()) for kind in kinds]
    files = [ImageSource(file, content_digest(file.read_bytes())) for file in files]
    features = torch.from_numpy(embed(load_backbone(f"hf:{DINOV2}"), files, "fp32"))

    with np.load(shared / "data/pacs-dinov2-small.npz") as table:
        x, domain, y = torch.from_numpy(table["x"]).float(), table["domain"], table["y"]
    cosines, nearest = (F.normalize(features) @ F.normalize(x).T).max(1)
    assert [f"{domain[row]}/{y[row]}" for row in nearest] == kinds
    assert cosines.min() > 0.99
    assert_close(features.norm(dim=1), x[nearest].norm(dim=1), rtol=0.02, atol=0)


def test_the_same_weights_in_another_architecture_are_another_backbone(images, tmp_path):
    def load(activation):
        torch.manual_seed(0)
        config = transformers.ViTConfig(**TINY_VISION, hidden_act=activation, initializer_range=0.5)
        return load_backbone(
            save_transformers(transformers.ViTModel(config), tmp_path / activation)
        )

    first, second = load("gelu"), load("quick_gelu")
    assert not torch.allclose(first(images), second(images))
    assert without_name(describe_backbone("", first)) != without_name(describe_backbone("", second))


def test_a_masked_autoencoder_sees_the_whole_image(images, tmp_path):
    network = transformers.ViTMAEModel(transformers.ViTMAEConfig(**TINY_VISION))
    backbone = load_backbone(save_transformers(network, tmp_path))
    torch.testing.assert_close(backbone(images), backbone(images))


def test_a_feature_map_without_a_pooler_is_averaged(images, tmp_path):
    config = transformers.PoolFormerConfig(hidden_sizes=[4, 4, 4, 8], depths=[1, 1, 1, 1])
    backbone = load_backbone(save_transformers(transformers.PoolFormerModel(config), tmp_path))
    assert backbone(images).shape == (2, 8)


@pytest.mark.parametrize("hub_bars", [True, False])
def test_loading_is_quiet_and_leaves_the_libraries_switches_alone(tmp_path, capsys, hub_bars):
    name = save_transformers(transformers.ViTModel(transformers.ViTConfig(**TINY_VISION)), tmp_path)
    logging, hub = transformers.logging, huggingface_hub.utils
    logging.set_verbosity_info()
    logging.enable_progress_bar()
    if not hub_bars:
        hub.disable_progress_bars()
    capsys.readouterr()
    try:
        load_backbone(name)
        assert capsys.readouterr().err == ""
        assert logging.get_verbosity() == logging.INFO
        assert logging.is_progress_bar_enabled()
        assert hub.are_progress_bars_disabled() != hub_bars
    finally:
        logging.set_verbosity_warning()
        hub.enable_progress_bars()
