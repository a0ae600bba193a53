"""A network as reports see it: its layers in order, and which problem times each."""

from pydantic import BaseModel


class Layer(BaseModel, frozen=True):
    name: str
    kind: str  # a program's name, or the file's own word for a layer that no program runs
    repeats: int = 1
    flops: int = 0
    problem: str | None = None  # the key of the problem that times it
    left_out: str = ""  # why there is no such problem


class Network(BaseModel, frozen=True):
    name: str
    layers: list[Layer]
