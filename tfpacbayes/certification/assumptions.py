"""What a certificate relies on that no program can check."""

from __future__ import annotations

from tfpacbayes.certification.network import Network

_INDEPENDENT = (
    "The examples are independent: none is an altered copy of another, they do not come in "
    "groups such as several for one person, and they do not drift over time."
)
ABOUT_THE_DATA = (
    _INDEPENDENT,
    "New data comes from the same distribution.",
    "The classes and any preprocessing were fixed without these examples.",
)
NOT_PICKED = "This certificate was not picked as the best of several."
_ABOUT_THE_DRAWS = "Pseudo-random floating-point draws behave like independent Gaussian ones."
NATURAL_DUPLICATES = "As declared, equal examples are independent and not copies."


def assumptions(
    network: Network, *, candidates: int, prior_fixed: bool, natural_duplicates: bool
) -> tuple[str, ...]:
    """The assumptions of every bound on the error, followed by the user's declarations."""
    design = "The architecture, the kind of prior and its seed"
    if network.split:
        design = "The architecture, the kind of prior, its seed and how it was trained"
    usual = (*ABOUT_THE_DATA, chosen(design, candidates), NOT_PICKED, _ABOUT_THE_DRAWS)
    learner = "The prior" if network.has_given_centre else "The scaling"
    return usual + particular(network, learner, prior_fixed, natural_duplicates)


def particular(
    network: Network, learner: str, prior_fixed: bool, natural_duplicates: bool
) -> tuple[str, ...]:
    """What this network and the user's declarations add. `learner` is what saw its split."""
    found = []
    if network.class_names or network.schema.columns:
        found.append(
            "Whatever format was read from these examples (the classes, the columns' types, the "
            "size of the images) is that of their source, and any sample would have shown it."
        )
    if network.split:
        found.append(
            f"{learner} learned from {len(network.split.fingerprints):,} other examples alone; "
            "they are not counted."
        )
    found += [
        f"The mean and variance given to layer {spec.name!r} were not computed from these examples."
        for spec in network.blueprint.layers
        if spec.kind == "Normalization" and spec.settings["mean"] is not None
    ]
    if network.provenance and network.provenance.public_weights:
        whose = "original network's"
        if network.provenance.public_weights == "frozen":
            whose = "frozen layers'"
        found.append(f"As declared, the {whose} weights owe nothing to these examples.")
    if prior_fixed:
        found.append("As declared, the prior's scales were fixed without these examples.")
    if natural_duplicates:
        found.append(NATURAL_DUPLICATES)
    return tuple(found)


def chosen(what: str, candidates: int) -> str:
    """The sentence on how some choices were made."""
    if candidates == 1:
        return f"{what} were chosen without these examples."
    return f"{what} were chosen among {candidates:,} candidates, listed without these examples."
