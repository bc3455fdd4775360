"""Dropout masks that follow from the step's generator alone, on any device.

onnxruntime's random operators keep their state in the session, so a resumed run could not repeat
them. Instead one long mask is drawn once, and each dropout reads it from a random start.
"""

import numpy as np

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec.arrays import Array, Ints

from ..running.devices import Device
from ..running.program import DeviceArray

STARTS = 2**20


def uniform_noise(size: int) -> Array:
    """A longer draw begins with every shorter one, so a mask does not depend on earlier batches."""
    return np.random.default_rng(0).random(size, np.float32)


def draw_starts(config: ModelConfig, rng: np.random.Generator) -> Ints:
    """One for each mask: four in a layer, and four at most outside the layers."""
    return rng.integers(STARTS, size=4 * config.n_layer + 4)


class Noise:
    def __init__(self, config: ModelConfig, device: Device) -> None:
        self._config, self._device = config, device
        self._size = 0
        self._masks: dict[str, DeviceArray] = {}

    def covering(self, batch: int, rows: int, keys: int) -> dict[str, DeviceArray]:
        """A graph's inputs: for each rate, 0 or 1 / (1 - rate), enough for the largest mask."""
        c = self._config
        by_row = batch * (rows + 1) * max(c.d_model, c.d_inner, c.n_head * keys)
        size = STARTS + max(by_row, 2 * (rows + keys) * c.d_model)
        if size > self._size:
            self._size, noise = size, uniform_noise(size)
            self._masks = {
                f"noise/{rate}": DeviceArray.of(
                    self._device, (noise >= rate) * np.float32(1 / (1 - rate))
                )
                for rate in {c.dropout, c.dropatt, c.summary_last_dropout} - {0}
            }
        return self._masks
