"""Exports architectures of timm and torchvision to ONNX, with random weights, for `sailfin bench`.

python bench/onnx_zoo.py FOLDER [NAME ...] [--dynamo]

Each gives NAME-static.onnx and NAME-dynamic.onnx, whose batch, height and width are free, or else
its batch alone. An .npz beside each holds an input. --dynamo takes PyTorch's newer and slower
exporter, as the four architectures that the older one refuses always do. It needs onnxscript.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision

# A small member of each family. An image's side is 64, unless it follows the name.
TORCHVISION = """convnext_tiny deeplabv3_mobilenet_v3_large densenet121 efficientnet_b0 googlenet
    inception_v3:96 lraspp_mobilenet_v3_large mnasnet0_5 mobilenet_v2 mobilenet_v3_small
    regnet_y_400mf resnet18 shufflenet_v2_x0_5 squeezenet1_1 swin_t swin_v2_t"""
TIMM = """bat_resnext26ts:256 botnet26t_256:256 cait_xxs24_224 coat_lite_tiny convit_tiny
    convmixer_768_32 convnextv2_atto crossvit_tiny_240:240 cs3darknet_focus_s davit_tiny
    deit_tiny_distilled_patch16_224 dla46_c dpn68 eca_halonext26ts:256 edgenext_xx_small
    efficientformerv2_s0 efficientvit_b0 efficientvit_m0:224 ese_vovnet19b_dw
    eva02_tiny_patch14_224:56 fasternet_t0 fastvit_t8 focalnet_tiny_srf gc_efficientnetv2_rw_t
    gcvit_xxtiny:224 ghostnetv2_100 gmlp_ti16_224 hgnetv2_b0 hiera_tiny_224 hrnet_w18_small
    inception_next_atto lambda_resnet26t levit_128s mambaout_femto maxvit_pico_rw_256 mixer_s32_224
    mixnet_s mobilenetv4_conv_small mobileone_s0 mobilevit_xxs mobilevitv2_050 mvitv2_tiny
    nest_tiny:128 nextvit_small nf_regnet_b0 pit_ti_224 poolformer_s12 pvt_v2_b0 repghostnet_050
    repvgg_a0 repvit_m0_9 res2net50_48w_2s resmlp_12_224 resnest14d resnetblur18 resnetv2_50d_evos
    rexnet_100 selecsls42 sequencer2d_s shvit_s1 skresnet18 starnet_s050 swiftformer_xs
    swinv2_cr_tiny_224 tf_efficientnet_lite0 tiny_vit_5m_224 tnt_s_patch16_224 tresnet_m
    twins_svt_small visformer_tiny vit_tiny_patch16_224 volo_d1_224 xception41
    xcit_nano_12_p16_224"""
NEED_DYNAMO = {"bat_resnext26ts", "eca_halonext26ts", "eva02_tiny_patch14_224", "volo_d1_224"}
SIDES = {
    name: int(side or 64)
    for name, _, side in (each.partition(":") for each in f"{TORCHVISION} {TIMM}".split())
}


def images(count: int, side: int) -> torch.Tensor:
    """Each has a colour of its own, so that they still differ after pooling."""
    return torch.randn(count, 3, side, side) + torch.randn(count, 3, 1, 1)


def network(name: str) -> torch.nn.Module:
    """No parameter keeps a starting value that would hide its layer, and values stay in range."""
    torch.manual_seed(0)
    side = SIDES[name]
    model: torch.nn.Module
    if name not in TIMM:
        backbone = {"weights_backbone": None} if "mobilenet_v3_large" in name else {}
        model = torchvision.models.get_model(name, num_classes=16, **backbone)
    elif timm.get_pretrained_cfg(name).fixed_input_size:
        head = {"head_init_scale": 1} if name.startswith("eva") else {}
        model = timm.create_model(name, num_classes=16, img_size=side, **head)
    else:
        model = timm.create_model(name, num_classes=16)
    model.eval().requires_grad_(False)
    for parameter in model.parameters():
        if parameter.min() == parameter.max():
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            module.train().momentum = 1
    model(images(8, side))
    return model.eval()


def export(model: torch.nn.Module, x: torch.Tensor, path: Path, axes: str, dynamo: bool) -> None:
    """`axes` has a letter of NCHW for each that is free."""
    free = {"NCHW".index(letter): letter for letter in axes}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            (x,),
            path,
            input_names=["x"],
            opset_version=18,
            dynamo=dynamo,
            external_data=False,
            verbose=False,
            dynamic_shapes=(dict.fromkeys(free, torch.export.Dim.AUTO),) if dynamo else None,
            dynamic_axes=None if dynamo else {"x": free},
        )


def export_both(name: str, folder: Path, dynamo: bool = False) -> list[Path]:
    model, x = network(name), images(3, SIDES[name])
    y = model(x)
    y = y["out"] if isinstance(y, dict) else y
    assert y.diff(dim=0).abs().max() > y.abs().max() / 100, f"{name} barely depends on its input"
    stem = f"{name}-dynamo" if dynamo else name
    static, dynamic = folder / f"{stem}-static.onnx", folder / f"{stem}-dynamic.onnx"
    export(model, x[:1], static, "", dynamo)
    np.savez(static.with_suffix(".npz"), x=x[:1])
    try:
        export(model, x[:2], dynamic, "NHW", dynamo)
    except torch.onnx.OnnxExporterError:
        export(model, x[:2], dynamic, "N", dynamo)
    np.savez(dynamic.with_suffix(".npz"), x=x)
    return [static, dynamic]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--dynamo", action="store_true")
    given = parser.parse_args()
    if unknown := set(given.names) - set(SIDES):
        parser.error(f"there is no {', '.join(unknown)}; there is {', '.join(SIDES)}")
    given.folder.mkdir(parents=True, exist_ok=True)
    for name in given.names or SIDES:
        print(*export_both(name, given.folder, given.dynamo or name in NEED_DYNAMO), flush=True)


if __name__ == "__main__":
    main()
