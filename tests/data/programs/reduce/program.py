from cksweep.api import Launch, Local, Tensor


def tensors(p):
    return {"x": Tensor((5, p.width)), "y": Tensor((5,), "out")}


def reference(p, data):
    return {"y": data["x"].sum(axis=1)}


def flops(p):
    return 5 * p.width


def launches(p, variant, config, device):
    group = config["WG"]
    return [Launch("reduce", ["x", "y", p.width, Local(8 * group)], [5 * group], [group])]
