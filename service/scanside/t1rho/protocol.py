"""How each image of a series was prepared."""

from __future__ import annotations

from dataclasses import dataclass

from scanside.runtime.simd.dual import Number


@dataclass(frozen=True, eq=False)
class Protocol:
    """One column per setting, with an entry per image. A column is None where nothing is known of it.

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
    def whole_hz(self) -> Number:
        """Each image's frequency to the nearest Hz, which is how frequencies are told apart and named."""
        return None if self.spin_lock_hz is None else self.spin_lock_hz.round()

    @property
    def frequencies(self) -> tuple[int, ...]:
        """The distinct frequencies, rising. An image with no spin-lock time has none."""
        if self.spin_lock_hz is None:
            return ()
        return tuple(sorted(set(map(int, self.whole_hz[self.tsl_ms > 0].tolist()))))

    @property
    def has_t2(self) -> bool:
        """Whether the images differ in their T2 preparation."""
        return self.t2_prep_ms is not None and len(set(self.t2_prep_ms.tolist())) > 1

    @property
    def is_one_decay(self) -> bool:
        """Whether the images differ in their spin-lock time alone."""
        return not self.has_t2 and len(self.frequencies) < 2

    @property
    def distinct(self) -> int:
        """The count of images that repeat no other."""
        columns = (
            self.tsl_ms,
            self.t2_prep_ms,
            None if self.spin_lock_hz is None else self.whole_hz * (self.tsl_ms > 0),
        )
        return len(set(zip(*[column.tolist() for column in columns if column is not None], strict=True)))

    def described(self) -> dict[str, list[float] | float | None]:
        """For a summary. The frequency is one number where the series has only one."""
        hz = None if self.spin_lock_hz is None else self.spin_lock_hz.tolist()
        return {
            "tsl_ms": self.tsl_ms.tolist(),
            "t2_prep_ms": self.t2_prep_ms.tolist()
            if self.t2_prep_ms is not None and self.t2_prep_ms.any()
            else None,
            "spin_lock_hz": hz if hz is None or self.frequencies[1:] else hz[self.tsl_ms.argmax()],
        }
