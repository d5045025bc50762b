"""How each image of a series was prepared."""

from __future__ import annotations

from dataclasses import dataclass

from scanside.runtime.simd.dual import Number


@dataclass(frozen=True, eq=False)
class Protocol:
    """One column per setting, with an entry per image. A column is None where the series does not vary it.

    Columns are float64 NumPy arrays in a fit; training also uses torch tensors.
    """

    tsl_ms: Number
    """The spin-lock time."""
    t2_prep_ms: Number | None = None
    """The echo time of a T2 preparation, as in MAPSS."""
    spin_lock_hz: Number | None = None
    """The spin-lock frequency, γB₁ / 2π."""

    def __len__(self) -> int:
        return len(self.tsl_ms)

    def __getitem__(self, images: Number) -> Protocol:
        """The protocol with this NumPy index applied to each column."""
        return Protocol(*(None if column is None else column[images] for column in vars(self).values()))

    def as_column(self) -> Protocol:
        """Shaped `(images, 1)`, to broadcast against rows of voxels."""
        return self[:, None]

    @property
    def elapsed_ms(self) -> Number:
        """How long each image's magnetisation has decayed, under any preparation."""
        return self.tsl_ms if self.t2_prep_ms is None else self.tsl_ms + self.t2_prep_ms

    @property
    def is_one_decay(self) -> bool:
        """Whether the images differ in their spin-lock time alone."""
        return self.t2_prep_ms is None and self.spin_lock_hz is None
