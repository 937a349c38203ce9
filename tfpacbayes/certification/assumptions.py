"""What a certificate relies on that no program can check."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.theorems.evidence import Evidence, Setup
from tfpacbayes.diagnostics.diagnosis import Diagnosis

if TYPE_CHECKING:
    from tfpacbayes.certification.network import Network

_ABOUT_THE_EXAMPLES = (
    (
        "The examples are independent: none is an altered copy of another, and they do not come "
        "in groups such as several for one person."
    ),
    "New data comes from the same distribution.",
)
_ABOUT_THE_GROUPS = (
    (
        "The groups are independent, though the examples of one group need not be: no group is an "
        "altered copy of another, and they do not come in larger groups."
    ),
    "New groups come from the same distribution.",
)
NOT_PICKED = "This certificate was not picked as the best of several."
ONLY_MODEL = "No other model was tried on these examples, and their number was fixed in advance."
SEVERAL_MODELS = "At most {:,} models were tried on these examples."
_ABOUT_THE_DRAWS = "Pseudo-random floating-point draws behave like independent Gaussian ones."
NATURAL_DUPLICATES = "As declared, equal examples are independent and not copies."


def about_the_sample(certificate: Certificate, diagnosis: Diagnosis) -> tuple[str, ...]:
    """What any theorem assumes of the examples, and of the questions that were asked of them."""
    found = list(_ABOUT_THE_GROUPS if certificate.grouped else _ABOUT_THE_EXAMPLES)
    if not diagnosis.drifts:  # Otherwise the diagnosis says what that means for the bound.
        found[0] += " They do not drift over time."
    fixed = (
        "The classes and any preprocessing were" if certificate.classes else "Any preprocessing was"
    )
    found += [*diagnosis.statements, f"{fixed} fixed without these examples."]
    if certificate.guarantees:
        found.append(
            "The measures, and any target, slice, cost or threshold that was given, were fixed "
            "before any result on these examples was seen."
        )
    if certificate.grouped and certificate.slice_names:
        found.append("Any sample of groups would have shown the same values of the slices.")
    return tuple(found)


def about_the_network(network: Network, theorem: type[Evidence], setup: Setup) -> list[str]:
    """What a bound on an audited network assumes besides, and then the user's declarations."""
    design, draws = "The architecture, the kind of prior and its seed", [_ABOUT_THE_DRAWS]
    learner = "The prior" if network.has_given_centre else "The scaling"  # What saw the split.
    if theorem.is_held_out:
        design, learner, draws = "The learner and its settings", "The network", []
    elif network.split:
        design = "The architecture, the kind of prior, its seed and how it was trained"
    found = [about_the_choice(design, setup.candidates), NOT_PICKED, *draws]
    if network.class_names or network.schema.columns:
        found.append(
            "Whatever format was read from these examples (the classes, the columns' types, the "
            "size of the images) is that of their source, and any sample would have shown it."
        )
    if network.split:
        found.append(
            f"{learner} learned from {network.split.size:,} other examples alone; "
            "they are not counted."
        )
    found += [
        f"The mean and variance given to layer {spec.name!r} were not computed from these examples."
        for spec in network.blueprint.layers
        if spec.kind == "Normalization" and spec.settings["mean"] is not None
    ]
    if traced := [spec.name for spec in network.blueprint.layers if spec.kind == "Traced"]:
        found.append(
            f"No constant in the code of the layers {', '.join(traced)} was computed from these "
            "examples."
        )
    if network.provenance and network.provenance.public_weights:
        found += [
            about_an_encoder(spec.settings["title"], spec.settings["digest"])
            for spec in network.blueprint.encoders
        ]
        whose = "original network's"
        if network.provenance.public_weights == "frozen":
            whose = "frozen layers'"
        found.append(f"As declared, the {whose} weights owe nothing to these examples.")
        if network.provenance.fitted_elsewhere:
            found.append("As declared, all fitting of those weights was on other data.")
    if setup.prior_fixed:
        found.append("As declared, the prior's scales were fixed without these examples.")
    if setup.natural_duplicates:
        found.append(NATURAL_DUPLICATES)
    return found


def about_the_choice(what: str, candidates: int) -> str:
    """The sentence on how some choices were made."""
    if candidates == 1:
        return f"{what} were chosen without these examples."
    return f"{what} were chosen among {candidates:,} candidates, listed without these examples."


def about_an_encoder(title: str, digest: str) -> str:
    """What is assumed of an encoder or a frozen backbone."""
    return (
        f"The front end {title!r} (digest {digest[:12]}) never saw these examples, not even in "
        "fine-tuning. That is doubtful if they are a well-known benchmark, or were on the web."
    )
