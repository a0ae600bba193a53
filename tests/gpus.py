"""Stand-ins for the GPUs that people own, with the names and limits that their drivers report."""

import made_up

KHR = ("cl_khr_global_int32_base_atomics", "cl_khr_byte_addressable_store")
HALF = (*KHR, "cl_khr_fp16")
# What `discovery` adds to the extensions of each of NVIDIA's generations.
TURING, AMPERE = ("nv_sm_7x",), ("nv_sm_80",)


def gpu(id_, name, platform, *, units, group, local_kib, gib, buffer_gib, image, extensions, **more):
    limits = {"compute_units": units, "max_group_size": group, "max_group_shape": (group,) * 3}
    memory = {"global_bytes": int(gib * 2**30), "max_buffer_bytes": int(buffer_gib * 2**30)}
    memory |= {"local_bytes": local_kib << 10, "max_image_shape": (image, image)}
    about = {"name": name, "platform": platform, "extensions": extensions}
    return made_up.device(id_, **about | limits | memory | more)


def geforce(model, units, gib, instructions):
    return gpu(
        f"rtx-{model}", f"NVIDIA GeForce RTX {model}", "NVIDIA CUDA",
        units=units, group=1024, local_kib=48, gib=gib, buffer_gib=gib / 4, image=32768,
        extensions=(*KHR, "cl_nv_device_attribute_query", *instructions), max_group_shape=(1024, 1024, 64),
    )  # fmt: skip


def adreno(model, units, gib, buffer_gib, extensions):
    return gpu(
        f"adreno-{model}", "QUALCOMM Adreno(TM)", "QUALCOMM Snapdragon(TM)",
        units=units, group=1024, local_kib=32, gib=gib, buffer_gib=buffer_gib, image=16384,
        extensions=(*HALF, "cl_qcom_reqd_sub_group_size", *extensions), transport="adb",
        generation=f"Adreno {model}",
    )  # fmt: skip


# fmt: off
STAND_INS = {
    "RTX 2060": geforce(2060, 30, 6, TURING),
    "RTX 3060": geforce(3060, 28, 12, AMPERE),
    "RTX 4090": geforce(4090, 128, 24, AMPERE),
    "RTX 5090": geforce(5090, 170, 32, AMPERE),
    # AMD's driver counts pairs of compute units, and offers groups of 256 whatever their shape may be.
    "RX 7900": gpu(
        "rx-7900", "gfx1100", "AMD Accelerated Parallel Processing",
        units=48, group=256, local_kib=64, gib=24, buffer_gib=20, image=16384, extensions=HALF,
        max_group_shape=(1024,) * 3,
    ),
    # Intel's counts vector engines.
    "Arc A770": gpu(
        "arc-a770", "Intel(R) Arc(TM) A770 Graphics", "Intel(R) OpenCL Graphics",
        units=512, group=1024, local_kib=64, gib=15, buffer_gib=3.99, image=16384,
        extensions=(*HALF, "cl_khr_subgroups", "cl_intel_subgroups"),
    ),
    "Apple M2": gpu(
        "apple-m2", "Apple M2", "Apple",
        units=10, group=256, local_kib=32, gib=5.3, buffer_gib=1, image=16384, extensions=KHR,
    ),
    "Mali-G710": gpu(
        "mali-g710", "Mali-G710 r0p0", "ARM Platform",
        units=7, group=1024, local_kib=32, gib=7.3, buffer_gib=7.3, image=65536,
        extensions=(*HALF, "cl_khr_subgroups", "cl_arm_integer_dot_product_int8"),
        transport="adb", vector_width=4,
    ),
    "Adreno 650": adreno(650, 3, 3.7, 0.92, ()),
    "Adreno 830": adreno(830, 12, 5.5, 1, ("cl_khr_subgroups", "cl_qcom_dot_product8")),
}
# fmt: on


def as_older(nvidia, instructions):
    """Returns a real NVIDIA GPU with only these of its instruction sets."""
    kept = [name for name in nvidia.extensions if not name.startswith("nv_sm_")]
    return nvidia.model_copy(update={"extensions": (*kept, *instructions)})
