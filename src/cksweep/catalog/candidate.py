"""A variant with a value for each of its parameters: what one trial tries."""

from collections.abc import Mapping

from cksweep.support.documents import Frozen

Setting = int | str  # a parameter's value: a whole number, or a word such as float4
Settings = dict[str, Setting]


class Candidate(Frozen):
    """A variant and its configuration, which is a value for each of its parameters."""

    variant: str
    config: Settings

    @property
    def name(self) -> str:
        """Returns the variant and the sorted parameters as text, which identifies the candidate."""
        return f"{self.variant} {config_text(dict(sorted(self.config.items())))}"

    @property
    def candidate(self) -> "Candidate":
        """Returns the bare candidate, without the fields that a subclass adds."""
        return Candidate(variant=self.variant, config=self.config)


def config_text(config: Mapping[str, Setting]) -> str:
    """Writes a configuration as in `BM=64 BN=32`."""
    return " ".join(f"{name}={value}" for name, value in config.items())
