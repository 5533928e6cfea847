"""Typed settings. conf/ holds their defaults, and says what each one means."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from nisrun.core.constants import DEFAULT_CONSTANTS, Constants
from nisrun.core.equation_constants import DEFAULT_EQUATION_CONSTANTS, EquationConstants
from nisrun.core.measure_constants import DEFAULT_MEASURE_CONSTANTS, MeasureConstants
from nisrun.core.study_constants import DEFAULT_STUDY_CONSTANTS, StudyConstants
from nisrun.core.validation import StrictModel

PositiveInt = Annotated[int, Field(ge=1, strict=True)]
NonNegativeInt = Annotated[int, Field(ge=0, strict=True)]
NonNegativeFloat = Annotated[float, Field(ge=0)]
PositiveFloat = Annotated[float, Field(gt=0)]
Probability = Annotated[float, Field(gt=0, lt=1)]
CodecName = Literal["flow", "identity", "variational"]

MODEL_NAMES = {"flow": "nis", "identity": "nn", "variational": "vae"}
MAX_LAG, MAX_HISTORY = 2_000_000_000, 32
BUILT_IN_SIMULATORS = "nisrun.data_gen."
WARM_START_VALUES: dict[str, Any] = {  # any other value of these `train` keys needs warm=false
    "raw_units": False,
    "squash": False,
    "initial_std": None,
    "initial_seed": None,
    "input_scale": 1.0,
    "decoded_backward": False,
    "time_slices": 1,
}


class ModelConfig(StrictModel):
    """The `model` group.

    Attributes:
        plus: Whether there is a second stage, with backward dynamics and density weights.
        encoder: The dotted name of a function or class (p, q) → torch.nn.Module, which takes the
            place of the codec's encoder below q = p.
        encoder_factory: That function itself, where Python passed it. It is not stored.
    """

    codec: CodecName
    plus: bool
    encoder: str | None = None
    encoder_factory: Callable[[int, int], Any] | None = Field(None, exclude=True, repr=False)

    @property
    def name(self) -> str:
        return self.encoder or MODEL_NAMES[self.codec] + ("plus" if self.plus else "")


class TrainConfig(StrictModel):
    """The `train` group; docs/configuration.md has a table of its keys."""

    warm: bool
    raw_units: bool
    stacked: bool
    hidden: Annotated[PositiveInt, Field(le=2048)]
    couplings: Annotated[PositiveInt, Field(ge=3, le=15)]
    squash: bool
    batch: Annotated[PositiveInt, Field(le=16384)]
    steps: NonNegativeInt
    first_stage: NonNegativeInt
    refresh: PositiveInt
    patience: PositiveInt
    lr: PositiveFloat
    weight_decay: NonNegativeFloat
    clip: PositiveFloat | None
    backward_weight: NonNegativeFloat
    anchor: NonNegativeFloat
    kl_weight: NonNegativeFloat
    restarts: Annotated[PositiveInt, Field(le=64)]
    initial_std: PositiveFloat | None = None
    initial_seed: NonNegativeInt | None = None
    variational: bool = True
    micro: Literal["separate", "level", "linear"] = "separate"
    input_scale: PositiveFloat = 1.0
    decoded_backward: bool = False
    time_slices: PositiveInt = 1
    wide_decoder: bool = True
    fallback: bool = True

    @model_validator(mode="after")
    def _check_warm_start(self) -> Self:
        for name, value in WARM_START_VALUES.items():
            if self.warm and getattr(self, name) != value:
                raise ValueError(f"train.{name}={getattr(self, name)} needs train.warm=false.")
        if self.initial_seed is not None and not self.initial_std:
            raise ValueError(f"train.initial_seed={self.initial_seed} needs train.initial_std.")
        if self.stacked and self.time_slices > 1:
            raise ValueError(f"train.time_slices={self.time_slices} needs train.stacked=false.")
        return self


class ScanConfig(StrictModel):
    """The `scan` keys."""

    skill_kept: Annotated[float, Field(gt=0, le=1)]
    surrogates: Annotated[NonNegativeInt, Field(le=9999)] | None
    alpha: Probability = 0.05
    confidence: Probability = 0.95
    folds: Annotated[PositiveInt, Field(ge=2, le=100)] = 5
    min_effect: NonNegativeFloat = 0.05
    constraint: Literal["collective", "total"] = "collective"

    @property
    def min_surrogates(self) -> int:
        """The least n for which p = 1 / (1 + n) reaches `alpha`."""
        return int(1 / self.alpha - 1e-9)

    @model_validator(mode="after")
    def _check_surrogate_count(self) -> Self:
        if self.surrogates and self.surrogates < self.min_surrogates:
            raise ValueError(
                f"scan.surrogates must be 0, or at least {self.min_surrogates} so that p can "
                f"reach scan.alpha={self.alpha:g}."
            )
        return self


def _wrap_name(names: Any) -> Any:
    return (names,) if isinstance(names, str) else () if names is None else names


NameList = Annotated[tuple[str, ...], BeforeValidator(_wrap_name)]


class MeasureConfig(StrictModel):
    """The `measures` keys."""

    rosas: Literal["gaussian", "ksg"]
    curves: bool
    information: bool
    rollouts: bool = False
    field: bool
    example_steps: Annotated[PositiveInt, Field(le=10_000)]
    compare: NameList = ()
    constants: MeasureConstants = DEFAULT_MEASURE_CONSTANTS
    equations: bool = False
    equation_constants: EquationConstants = DEFAULT_EQUATION_CONSTANTS


class StudyConfig(StrictModel):
    """The `study` keys."""

    design: str | None = None
    covariates: NameList = ()
    constants: StudyConstants = DEFAULT_STUDY_CONSTANTS

    @model_validator(mode="after")
    def _check_design(self) -> Self:
        if self.covariates and not self.design:
            raise ValueError("study.covariates needs a table: add study.design=FILE.")
        return self


class WindowConfig(StrictModel):
    """The `window` keys, in frames."""

    length: Annotated[PositiveInt, Field(ge=20)] | None = None
    step: PositiveInt | None = None

    @property
    def step_frames(self) -> int:
        return self.step or (self.length or 2) // 2

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        if self.step and not self.length:
            raise ValueError("window.step needs window.length.")
        return self


class PaperConvention(StrictModel):
    """The box and the residual of `j_paper`. The defaults are those of the paper's fMRI."""

    box: PositiveFloat = 1.0
    residual: Literal["mae", "rms"] = "mae"


def _check_scale(q: Any) -> Any:
    if q != "auto" and (isinstance(q, bool) or not isinstance(q, int) or q < 1):
        raise ValueError("must be a whole number from 1 to the number of channels, or auto")
    return q


def _check_count(limit: int, value: Any) -> Any:
    is_count = isinstance(value, int) and not isinstance(value, bool) and 1 <= value <= limit
    if value != "auto" and not is_count:
        raise ValueError(f"must be a whole number from 1 to {limit:,}, or auto")
    return value


class AnalysisConfig(StrictModel):
    """What to fit and measure, whatever the data."""

    q: Annotated[int | Literal["auto"], BeforeValidator(_check_scale)]
    seed: Annotated[NonNegativeInt, Field(lt=2**63)]
    lag: Annotated[int | Literal["auto"], BeforeValidator(partial(_check_count, MAX_LAG))]
    history: Annotated[int | Literal["auto"], BeforeValidator(partial(_check_count, MAX_HISTORY))]
    contrast_paired: bool | Literal["auto"] = "auto"
    model: ModelConfig
    train: TrainConfig
    scan: ScanConfig
    measures: MeasureConfig
    study: StudyConfig = StudyConfig()
    window: WindowConfig = WindowConfig()
    paper: PaperConvention = PaperConvention()
    constants: Constants = DEFAULT_CONSTANTS
    plugins: NameList = ()
    device: Literal["auto", "cpu", "cuda"]

    @model_validator(mode="before")
    @classmethod
    def _resolve_defaults(cls, values: Any) -> Any:
        """Fill in the keys whose null depends on the data's source, and on q."""
        sim, scan, train = (values.get(name) for name in ("sim", "scan", "train"))
        target = sim.get("_target_") if isinstance(sim, dict) else None
        is_warm = not isinstance(train, dict) or train.get("warm")
        default = "auto" if values.get("q") == "auto" and is_warm and not target else 1
        values = values | {name: default for name in ("lag", "history") if values.get(name) is None}
        if isinstance(scan, dict) and scan.get("constraint") is None:
            is_built_in = str(target).startswith(BUILT_IN_SIMULATORS)
            values["scan"] = scan | {"constraint": "total" if is_built_in else "collective"}
        return values
