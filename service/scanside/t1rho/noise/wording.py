"""What a fit found of the noise, in words."""

from collections.abc import Mapping
from typing import Any

_NO_FLOOR = {
    "ignored": "No noise floor was removed, as asked.",
    "not_magnitude": "No noise floor was removed: these are not magnitudes.",
    "no_air": "No noise floor was removed: no air was found to measure it in.",
    "implausible": "No noise floor was removed: the air does not look like noise.",
    "not_removable": "The noise floor could not be removed.",
}


def about_noise(summary: Mapping[str, Any]) -> str:
    """One or two sentences: the noise's level, and what became of its floor."""
    sigma, noise = summary["noise_sigma"], summary.get("noise")
    level = "unknown" if sigma is None else f"{sigma:.4g}"
    if not noise:
        return f"Noise sigma {level}."
    ends = list(dict.fromkeys(f"{end:.3g}" for end in noise["sigma_range"] or ()))
    spread = f" ({' to '.join(ends)})" if ends[1:] else ""
    if noise["floor_level"] and noise["coils"]:
        coils = f"{noise['coils']:.3g}"
        channels = f"{coils} channel{'s' * (coils != '1')}"
        floor = f"A floor of {noise['floor_level']:.3g}, as from {channels}, was removed."
    else:
        floor = _NO_FLOOR.get(noise["floor"], "")
    return f"Noise sigma {level}{spread}. {floor}".strip()
