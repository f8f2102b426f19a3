"""What each channel measures, what to call it, and which cofactor suits the instrument.

FCS declares no channel's purpose, so it is told by the names that instruments give.
"""

import re
from collections import Counter
from typing import NamedTuple

from umapcli.columns.names import is_acquisition_time, made_unique
from umapcli.io.fcs.events import Channel, DataSet

# The role of the channels that are embedded. The others are named as a message lists them.
MARKER = "marker"
UNSTAINED_ROLES = ("time", "scatter", "bookkeeping", "no marker")

MASS_COFACTOR = 5.0
FLOW_COFACTOR = 150.0
SPECTRAL_COFACTOR = 6000.0
MASS_CYTOMETER = re.compile(r"cytof|helios|dvs", re.IGNORECASE)
SPECTRAL_CYTOMETER = re.compile(r"aurora|northern ?lights|\bNL-?\d|ID7000|spectral|spectroflo", re.IGNORECASE)
# Nd142Di, (Nd142)Di and CD19(Nd142)Dd.
MASS_DETECTOR = re.compile(r"[A-Z][A-Za-z]{0,3}(?P<mass>\d{2,3})\)?D[id]$")
# A label that only repeats the isotope: 142Nd, Nd142Di, 191, 190BCKG.
BARE_ISOTOPE = re.compile(
    r"(\(?(?P<symbol>[a-z]{1,2}|bckg)?(?P<mass>\d{2,3})([a-z]{1,2}|bckg|arar)?\)?(d[id])?)?[ _-]*"
    r"(empty|blank|unused|background|bckg|n/?a)?",
    re.IGNORECASE,
)
# How FlowJo and others mark a channel that they have compensated.
COMPENSATED = re.compile(r"(?:FJ)?Comp[-_ ](?P<after>.+)|<(?P<within>.+)>", re.IGNORECASE)
# One detector's pulse is measured in several ways, in this order of preference.
MEASURES = ("a", "int", "hlin", "lin", "h", "peak", "hlog", "log")
MEASURED = re.compile(rf"(?P<detector>.+?)[ -](?P<measure>{'|'.join(MEASURES)})( lin| log)?", re.IGNORECASE)

SCATTER = re.compile(r"(?<![a-z])(uv|[vbry])?[fsb]sc(?![a-z]{2})|^[fs]s\b|scatter|light ?loss|^[lms]als", re.IGNORECASE)
BOOKKEEPING = re.compile(
    r"(event|cell)[ _.]?(length|#|number|num|no|id|index|count)|cent(er|re)|offset|width|residual|amplitude|doublet"
    r"|hdr-\w+|(file|sample)[ _.]?(id|num|number|no|index)|bead[ _]?dist|\w+_dist|index|original_?index"
    r"|(t-?sne|opt-?sne|umap|flowsom|phenograph|cluster|metacluster).*",
    re.IGNORECASE,
)
PULSE_WIDTH = re.compile(r".+[ -](w|width|tof)", re.IGNORECASE)
# Stains that serve to clean the data, and say nothing of what a cell is.
VIABILITY = re.compile(r"viab|live.?dead|dead.?live|cisplat|zombie|(?<![a-z])(l/?d|live|dead)(?![a-z])", re.IGNORECASE)
MASS_STAINS = {
    "DNA": re.compile(r"(?<![a-z])dna(?![a-z])|intercalator|iridium", re.IGNORECASE),
    "barcodes": re.compile(r"(?<![a-z])(bc|mcb)[ _-]?\d*$|barcod", re.IGNORECASE),
    "beads": re.compile(r"bead|(?<![a-z])eq\d?(?![a-z])", re.IGNORECASE),
}
DNA_ISOTOPES = ("Ir191", "Ir193")


def roles_of(data_set: DataSet) -> list[str]:
    channels = data_set.channels
    is_mass = is_mass_cytometry(data_set)
    roles = [_role_of(channel, is_mass) for channel in channels]
    markers = [place for place, role in enumerate(roles) if role == MARKER]
    if not is_mass:
        for place in _second_measures(channels, markers):
            roles[place] = "measured twice"
    elif any(_names_a_marker(channels[place]) for place in markers):
        for place in markers:
            roles[place] = MARKER if _names_a_marker(channels[place]) else "no marker"
    return roles


def names_of(channels: list[Channel], roles: list[str]) -> list[str]:
    """A stain goes by its marker, followed by its detector if several channels have that marker."""
    names = [
        channel.label if channel.label and role not in UNSTAINED_ROLES else channel.detector
        for channel, role in zip(channels, roles, strict=True)
    ]
    n_named = Counter(names)
    n_embedded = Counter(name for name, role in zip(names, roles, strict=True) if role == MARKER)
    for place, name in enumerate(names):
        keeps_name = n_named[name] == 1 or (roles[place] == MARKER and n_embedded[name] == 1)
        if not keeps_name and name != channels[place].detector:
            names[place] = f"{name}_{channels[place].detector}"
    return made_unique(names)


def is_mass_cytometry(data_set: DataSet) -> bool:
    n_isotopes = sum(MASS_DETECTOR.search(channel.detector) is not None for channel in data_set.channels)
    return 2 * n_isotopes >= len(data_set.channels) or bool(MASS_CYTOMETER.search(data_set.keywords.get("cyt", "")))


def usual_cofactor(data_set: DataSet) -> float:
    if is_mass_cytometry(data_set):
        return MASS_COFACTOR
    maker = " ".join(data_set.keywords.get(name, "") for name in ("cyt", "creator"))
    return SPECTRAL_COFACTOR if SPECTRAL_CYTOMETER.search(maker) else FLOW_COFACTOR


def is_marked_compensated(channel: Channel) -> bool:
    return COMPENSATED.fullmatch(channel.detector) is not None


def _role_of(channel: Channel, is_mass: bool) -> str:
    if is_acquisition_time(channel.detector) or is_acquisition_time(channel.label):
        return "time"
    if SCATTER.search(channel.detector):
        return "scatter"
    if BOOKKEEPING.fullmatch(channel.detector) or PULSE_WIDTH.fullmatch(channel.detector):
        return "bookkeeping"
    if VIABILITY.search(channel.label or channel.detector):
        return "viability"
    if not is_mass:
        return MARKER
    if any(isotope in channel.detector for isotope in DNA_ISOTOPES):
        return "DNA"
    return next(
        (role for role, stain in MASS_STAINS.items() if stain.search(channel.label or channel.detector)), MARKER
    )


def _names_a_marker(channel: Channel) -> bool:
    """Ki67 has the look of an isotope too, but not the detector's mass."""
    detector = MASS_DETECTOR.search(channel.detector)
    if detector is None or (not channel.label and channel.detector[: detector.start()].strip("( ")):
        return True  # the detector is named for its marker
    bare = BARE_ISOTOPE.fullmatch(channel.label)
    if bare is None or bare["symbol"] == "CD":
        return channel.label != channel.detector
    return bare["mass"] not in (None, detector["mass"])


class Preference(NamedTuple):
    """The least of a detector's channels is the one that is embedded."""

    is_uncompensated: bool
    is_unlabelled: bool
    measure_rank: int
    place: int


def _second_measures(channels: list[Channel], markers: list[int]) -> list[int]:
    """Each detector counts once: compensated rather than not, labelled rather than not, and area before height."""
    by_detector: dict[str, list[Preference]] = {}
    for place in markers:
        channel = channels[place]
        compensated = COMPENSATED.fullmatch(channel.detector)
        name = (compensated["after"] or compensated["within"]) if compensated else channel.detector
        measured = MEASURED.fullmatch(name)
        rank = MEASURES.index(measured["measure"].lower()) if measured else 0
        detector = measured["detector"] if measured else name
        preference = Preference(
            is_uncompensated=not compensated, is_unlabelled=not channel.label, measure_rank=rank, place=place
        )
        by_detector.setdefault(detector, []).append(preference)
    return [preference.place for rivals in by_detector.values() for preference in sorted(rivals)[1:]]
