"""Maps as MRD images, each with the header of the slice that it was fitted from."""

from collections.abc import Iterator, Mapping
from typing import Any

import ismrmrd
import numpy as np
from numpy.typing import NDArray

from scanside.formats.t1rho.quantise import scale_in_words, scale_of, stored
from scanside.gateways.mrd.messages import Image
from scanside.t1rho.map_names import main_first, unit_of

_MOST_12_BIT = 2**12 - 1
_FIRST_SERIES = 100
_NOT_A_MAPS = ("RescaleSlope", "RescaleIntercept", "WindowCenter", "WindowWidth", "EchoTime")


def map_images(
    maps: Mapping[str, NDArray[Any]], sources: list[tuple[Any, Any]], warnings: list[str], twelve_bit: bool
) -> Iterator[Image]:
    """One series per map, the main map first."""
    inherited = [{k: v for k, v in meta.items() if k not in _NOT_A_MAPS} for _, meta in sources]
    for series, name in enumerate(main_first(maps), _FIRST_SERIES):
        values, unit = maps[name], unit_of(name)
        step, offset = scale_of(name, values, _MOST_12_BIT, maps["status"]) if twelve_bit else (1, 0)
        label = f"{name} ({scale_in_words(step, offset, unit)})" if twelve_bit else name
        about = {
            "DataRole": "Image",
            "ImageProcessingHistory": ["SCANSIDE", "T1RHO"],
            "Keep_image_geometry": 1,
            "SequenceDescriptionAdditional": name,
            "SeriesDescription": f"scanside {label}",
            "ImageComments": " ".join([label, *warnings]),
            "RescaleSlope": step,
            "RescaleIntercept": offset,
            "Units": unit,
        }
        for index, slab in enumerate(np.split(values.T, len(sources))):
            if twelve_bit or slab.dtype.kind != "f":
                slab = stored(slab, step, offset, _MOST_12_BIT)
            head = ismrmrd.ImageHeader.from_buffer_copy(sources[index][0])
            head.image_type, head.flags = ismrmrd.IMTYPE_MAGNITUDE, 0
            head.image_series_index, head.image_index = series, index + 1
            image = ismrmrd.Image(head, meta=ismrmrd.Meta(inherited[index] | about), data=slab[None])
            head, attributes = image.getHead(), image.attribute_string.encode()
            head.attribute_string_len = len(attributes)
            yield Image(head, attributes, image.data)
