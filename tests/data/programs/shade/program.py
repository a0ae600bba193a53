import numpy as np

from cksweep.api import Launch, Tensor


def tensors(p):
    return {
        "photo": Tensor((7, p.width, 4), dtype="uint8", image=True, normalized=True),
        "mean": Tensor((7, p.width, 4), "out", image=True),
        "grey": Tensor((7, p.width), "out"),
    }


def reference(p, data):
    right = np.minimum(np.arange(p.width) + 1, p.width - 1)
    mean = (data["photo"] + data["photo"][:, right]) / 510
    return {"mean": mean, "grey": mean[..., :3].sum(axis=2)}


def flops(p):
    return 70 * p.width


def launches(p, variant, config, device):
    return [Launch("shade", ["photo", "mean", "grey"], [p.width, 7])]
