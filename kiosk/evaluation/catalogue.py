"""Every scheme that can be evaluated, by name: the pipeline's, and those of the two papers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial

from kiosk.errors import KioskError
from kiosk.evaluation import views
from kiosk.evaluation.papers.hmm import WAVELETS, PaperHmm
from kiosk.evaluation.papers.icp import Icp
from kiosk.evaluation.papers.subspaces import Fld2d, Pca2d
from kiosk.face.grid import PITCH_MM
from kiosk.features.extractor import ImageExtractor
from kiosk.features.hmm.extractor import Hmm2dExtractor
from kiosk.features.lbp import LbpExtractor, compute_lbp_codes
from kiosk.features.schemes import SCHEMES, Scheme


@dataclass(frozen=True, slots=True)
class Channel:
    """One extractor on one view of a still."""

    name: str
    create_extractor: Callable[[], ImageExtractor]
    view: views.View


@dataclass(frozen=True, slots=True)
class PaperScheme:
    """The candidate channels of a paper's scheme. Among several, the paper's own choice is the first."""

    intensity: tuple[Channel, ...] = ()
    depth: tuple[Channel, ...] = ()
    uses_min_max: bool = True  # with a weighted sum; otherwise the raw scores are added


_COMFUSFACE_EXTRACTORS: dict[str, Callable[[], ImageExtractor]] = {
    "2dpca": Pca2d,
    "2dfld": Fld2d,
    "paper-lbp": LbpExtractor,
    "lbp+2dpca": partial(Pca2d, compute_lbp_codes),
    "lbp+2dfld": partial(Fld2d, compute_lbp_codes),
}


def _build_comfusface_schemes() -> dict[str, PaperScheme]:
    intensity, depth, schemes = {}, {}, {}
    for name, create_extractor in _COMFUSFACE_EXTRACTORS.items():
        intensity[name] = Channel(name, create_extractor, views.compute_adaboost_luma)
        depth[name] = Channel(name, create_extractor, views.compute_pca_aligned_depth)
        schemes[f"{name}:intensity"] = PaperScheme(intensity=(intensity[name],))
        schemes[f"{name}:depth"] = PaperScheme(depth=(depth[name],))
        schemes[name] = PaperScheme((intensity[name],), (depth[name],))
    schemes["scalable"] = PaperScheme(
        (intensity.pop("lbp+2dfld"), *intensity.values()), (depth.pop("paper-lbp"), *depth.values())
    )
    return schemes


def _build_wavelet_schemes() -> dict[str, PaperScheme]:
    schemes = {}
    for name in WAVELETS:
        intensity = Channel(name, partial(PaperHmm.for_intensity, name), views.get_intensity_region)
        depth = Channel(name, partial(PaperHmm.for_depth, name), views.get_depth_region)
        schemes[f"paper-hmm:intensity:{name}"] = PaperScheme(intensity=(intensity,))
        schemes[f"paper-hmm:depth:{name}"] = PaperScheme(depth=(depth,))
    return schemes


_COMFUSFACE_SCHEMES, _WAVELET_SCHEMES = _build_comfusface_schemes(), _build_wavelet_schemes()
_HMM_INTENSITY_SCHEME = _WAVELET_SCHEMES["paper-hmm:intensity:db1"]
_HMM_DEPTH_SCHEME = _WAVELET_SCHEMES["paper-hmm:depth:db10"]
_HMM_PAPER_SCHEMES = {
    "paper-hmm:intensity": _HMM_INTENSITY_SCHEME,
    "paper-hmm:depth": _HMM_DEPTH_SCHEME,
    "paper-hmm": PaperScheme(_HMM_INTENSITY_SCHEME.intensity, _HMM_DEPTH_SCHEME.depth, uses_min_max=False),
    "icp": PaperScheme(depth=(Channel("icp", partial(Icp, PITCH_MM), views.get_canonical_depth),)),
}
_PAPER_SCHEMES = _COMFUSFACE_SCHEMES | _HMM_PAPER_SCHEMES | _WAVELET_SCHEMES
# A pipeline scheme with one extractor reads a crop unaligned. The others align it to the canonical grid.
_CROP_SCHEMES = {
    "hmm2d": PaperScheme(intensity=(Channel("hmm2d", Hmm2dExtractor, views.get_whole_grey),)),
    "lbp": _COMFUSFACE_SCHEMES["paper-lbp:intensity"],
}
TABLES = {
    "comfusface": [*_COMFUSFACE_SCHEMES],
    "2dhmm": [*_HMM_PAPER_SCHEMES, "hmm2d"],
    "wavelets": [*_WAVELET_SCHEMES],
    "all": [*SCHEMES, *_COMFUSFACE_SCHEMES, *_HMM_PAPER_SCHEMES],
}


def select_schemes(
    names: Sequence[str], *, is_cropped: bool, has_depth: bool
) -> dict[str, Scheme | PaperScheme]:
    """Resolve `names`, each a scheme or a table.

    Without depth, a table keeps only its intensity rows, and an explicitly named fusion runs on intensity.
    """
    has_depth &= not is_cropped
    available: dict[str, Scheme | PaperScheme] = {**SCHEMES, **_PAPER_SCHEMES}
    if is_cropped:
        available |= _CROP_SCHEMES
    selected: dict[str, Scheme | PaperScheme] = {}
    for requested_name in (name.strip().lower() for name in names):
        if requested_name not in TABLES and requested_name not in available:
            suggestions = get_close_matches(requested_name, [*available, *TABLES], 4) or [*SCHEMES, *TABLES]
            raise KioskError(f"--scheme {requested_name}: no such scheme; try {', '.join(suggestions)}")
        for name in TABLES.get(requested_name, [requested_name]):
            scheme = available[name]
            if has_depth or isinstance(scheme, Scheme) or not scheme.depth:
                selected[name] = scheme
            elif name == requested_name and scheme.intensity:
                selected[name] = PaperScheme(scheme.intensity)
            elif name == requested_name:
                cause = (
                    "--cropped ignores depth" if is_cropped else "--enroll or --probes lists no depth image"
                )
                raise KioskError(f"--scheme {name}: needs depth, but {cause}")
    return selected
