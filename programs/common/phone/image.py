"""The host side of image.cl."""

from dataclasses import dataclass

from cksweep.api import Config, Device, Launch, Schedule, ceil_div, round_up

from ..geometry import flat, group_limit, power_of_two
from ..products.matrix import Product


def _images(product: Product) -> dict[str, tuple[int, int]]:
    padded_k = product.k // product.k_run * round_up(product.k_run, 4)
    return {"a_image": (padded_k, product.matrices * ceil_div(product.m, 4)), "b_image": product.b_image}


@dataclass(frozen=True)
class Images:
    half_sums: bool

    def valid(self, product: Product, config: Config, device: Device) -> bool:
        (widest, tallest), items = device.max_image_shape, config["WX"] * config["WY"]
        return (
            (product.element_bytes == 2 or not self.half_sums)
            and all(width <= widest and height <= tallest for width, height in _images(product).values())
            and min(16, group_limit(device)) <= items <= min(256, group_limit(device))
        )

    def defaults(self, product: Product, device: Device) -> list[Config]:
        """Groups of at most 128: Adreno's limit for a kernel falls to that when it uses many registers."""
        if device.is_nvidia and not self.half_sums:
            return []  # there it is 3 to 6 times slower than `tiled`
        blocks = [(8, 4, 64), (4, 4, 128), (8, 8, 64)]
        if self.half_sums and device.is_mobile_gpu:  # whose two sets of sums leave a larger block few waves
            blocks = [(4, 4, 128), (8, 4, 64)]
        configs = []
        for tm, tn, items in blocks:
            items = min(items, group_limit(device))
            rows = min(4, power_of_two(product.matrices * ceil_div(product.m, tm)))
            configs.append({"TM": tm, "TN": tn, "WX": items // rows, "WY": rows})
        return configs

    def schedule(self, product: Product, config: Config, device: Device) -> Schedule:
        images, group = _images(product), (config["WX"], config["WY"])
        pack_a, pack_b = (
            flat(f"{side}_to_image", [tensor, name], width * height, min(64, group_limit(device)))
            for side, tensor, (name, (width, height)) in zip(
                "ab", (product.a, product.b), images.items(), strict=True
            )
        )
        blocks = ceil_div(product.n, config["TN"]), product.matrices * ceil_div(product.m, config["TM"])
        multiply = Launch("matrix", [*images, *product.operands], [*map(round_up, blocks, group)], group)
        defines = {"HALF_SUMS": self.half_sums, "B_WIDTH": product.b_image[0], "B_HEIGHT": product.b_image[1]}
        packs = [(pack_a, product.constant_a), (pack_b, product.constant_b)]
        ahead = [pack for pack, is_constant in packs if is_constant]
        timed = [pack for pack, is_constant in packs if not is_constant]
        return Schedule([*timed, multiply], product.all_defines | defines, prepare=ahead, images=images)


FLOAT, HALF = Images(half_sums=False), Images(half_sums=True)
