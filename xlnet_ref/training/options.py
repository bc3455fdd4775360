"""The options that `finetune` and `pretrain` share. Each part is declared beside its use."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ..errors import XLNetError, option_name
from ..options import option
from ..text.readers import ReadOptions
from .initial_model import ModelOptions
from .loop import Batching, Schedule
from .run_folder import RunOptions


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(RunOptions, ModelOptions, Schedule, Batching, ReadOptions):
    rivals: ClassVar[tuple[tuple[str, ...], ...]] = (
        ("resume", "overwrite"),
        ("source", "size", "config"),
    )

    eval: Any = option(
        None, "held-out data, in any form that the training data may take", metavar="FILE"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.given()
        for rivals in self.rivals:
            if len(both := [option_name(name) for name in rivals if name in given]) > 1:
                raise XLNetError(f"Give only one of {both[0]} and {both[1]}, not both.")
