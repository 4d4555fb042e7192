"""Small PyTorch models of well-known architectures, and their ONNX exports."""

import io
import warnings

import onnx
import torch
import transformers as hf
from torch import nn

TEXT = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
IMAGE = {key: value for key, value in TEXT.items() if key != "vocab_size"} | {"image_size": 32, "patch_size": 8}


class FirstOutput(nn.Module):
    def __init__(self, model, *names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.conv = nn.Embedding(50, 8), nn.Conv1d(8, 8, 4, padding="same")
        self.lstm, self.gru = nn.LSTM(8, 6, 2, bidirectional=True, batch_first=True), nn.GRU(12, 5, batch_first=True)

    def forward(self, ids, mask):
        x = self.conv((self.table(ids) * mask[..., None]).transpose(1, 2)).transpose(1, 2)
        return self.gru(self.lstm(x)[0])[0].log_softmax(-1)


def decoder():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.GroupNorm(2, 8), nn.SiLU(), nn.ConvTranspose2d(8, 8, 3, 2, 1, 1, groups=2)),
        *(nn.InstanceNorm2d(8, affine=True), nn.PReLU(8), nn.Upsample(scale_factor=2, mode="bilinear")),
        *(nn.ReflectionPad2d(1), nn.AvgPool2d(3, 2, ceil_mode=True), nn.PixelShuffle(2), nn.Upsample(scale_factor=0.5)),
    )


def image_model(kind, config):
    return lambda: FirstOutput(kind(config), "pixel_values")


def text_model(kind, config):
    return lambda: FirstOutput(kind(config), "input_ids", "attention_mask")


def image_models():
    resnet = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[2, 1], layer_type="basic")
    return {
        "resnet": image_model(hf.ResNetForImageClassification, resnet),
        "mobilenet": image_model(
            hf.MobileNetV2ForImageClassification, hf.MobileNetV2Config(depth_multiplier=0.25, finegrained_output=False)
        ),
        "vit": image_model(hf.ViTForImageClassification, hf.ViTConfig(**IMAGE)),
        "decoder": decoder,
    }


def text_models():
    return {
        "bert": text_model(hf.BertModel, hf.BertConfig(**TEXT)),
        "llama": text_model(hf.LlamaModel, hf.LlamaConfig(**TEXT, num_key_value_heads=1, use_cache=False)),
        "tagger": Tagger,
    }


def built(make):
    """A model whose weights are all different, and large enough for every part of it to matter."""
    torch.manual_seed(0)
    model = make().eval()
    for name, value in model.state_dict().items():
        if value.is_floating_point():
            if value.ndim == 1 and name.endswith(("weight", "running_var")):
                value.uniform_(0.7, 1.3)
            else:
                value.normal_(0, value[0].numel() ** -0.5 if value.ndim > 1 else 0.1)
    return model


def batch(is_text, size, steps=7):
    generator = torch.Generator().manual_seed(size)
    if not is_text:
        return (torch.randn(size, 3, 32, 32, generator=generator),)
    mask = torch.arange(steps) < torch.arange(steps, steps - size, -1)[:, None]
    return torch.randint(3, 50, (size, steps), generator=generator), mask.long()


def exported(model, inputs, *, free=True, **options):
    """The model as a ModelProto, whose weights are as PyTorch has them: neither folded nor transposed."""
    names, file = [f"x{index}" for index in range(len(inputs))], io.BytesIO()
    axes = {name: dict(enumerate(["batch", "steps"][: len(inputs)])) for name in names} if free else None
    options = {"dynamo": False, "opset_version": 14, "do_constant_folding": False} | options
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, inputs, file, input_names=names, dynamic_axes=axes, **options)
    return onnx.load_from_string(file.getvalue())
