"""Maps as MRD images, each with the header of the slice that it was fitted from."""

from collections.abc import Iterator, Sequence

import ismrmrd
import numpy as np

from scanside.formats.t1rho.quantise import scale_in_words, scale_of, stored, tissue_of, window_of
from scanside.gateways.mrd.attributes import KEEP_GEOMETRY, Attributes, inherited
from scanside.gateways.mrd.messages import Image
from scanside.jobs.t1rho.result import T1rhoResult
from scanside.t1rho.map_names import main_first, unit_of

_MOST_12_BIT = 2**12 - 1
_FIRST_SERIES = 100


def map_images(
    result: T1rhoResult, sources: Sequence[tuple[ismrmrd.ImageHeader, Attributes]], twelve_bit: bool
) -> Iterator[Image]:
    """One series per map, the main map first, with an image for each of `sources`: a slice or a slab."""
    maps, tissue = result.maps, tissue_of(result.maps)
    for series, name in enumerate(main_first(maps), _FIRST_SERIES):
        values, unit = maps[name], unit_of(name)
        step, offset = scale_of(name, values, _MOST_12_BIT, maps["status"]) if twelve_bit else (1, 0)
        label = f"{name} ({scale_in_words(step, offset, unit)})" if twelve_bit else name
        low, high = window_of(name, values, tissue)
        about = {
            "DataRole": "Quantitative",  # Else the scanner may normalise the values.
            "ImageType": "T1RHO_MAP",
            "ImageProcessingHistory": ["SCANSIDE", "T1RHO"],
            KEEP_GEOMETRY: 1,
            "SequenceDescriptionAdditional": name,
            "SeriesDescription": f"scanside {label}",
            "ImageComments": " ".join([label, *result.warnings]),
            "RescaleSlope": step,
            "RescaleIntercept": offset,
            # They become DICOM's, whose window ends one short of centre + width / 2.
            "WindowCenter": f"{(low + high + 1) / 2:g}",
            "WindowWidth": f"{high - low + 1:g}",
            "Units": unit,
        }
        identity = repr((name, result.summary["options"]))
        for index, (slab, source) in enumerate(zip(np.split(values.T, len(sources)), sources, strict=True)):
            if twelve_bit or slab.dtype.kind != "f":
                slab = stored(slab, step, offset, _MOST_12_BIT)
            head = ismrmrd.ImageHeader.from_buffer_copy(source[0])
            head.image_type, head.flags = ismrmrd.IMTYPE_MAGNITUDE, 0
            head.image_series_index, head.image_index = series, index + 1
            meta = ismrmrd.Meta(inherited(source[1], identity, index) | about)
            image = ismrmrd.Image(head, meta=meta, data=slab[None])
            yield Image(image.getHead(), image.attribute_string.encode(), image.data)
