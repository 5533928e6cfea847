"""Typed settings. conf/ holds their defaults, and says what each one means."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from nisrun.core.constants import DEFAULT_CONSTANTS, Constants
from nisrun.core.equation_constants import DEFAULT_EQUATION_CONSTANTS, EquationConstants
from nisrun.core.measure_constants import DEFAULT_MEASURE_CONSTANTS, MeasureConstants
from nisrun.core.plugins import import_object
from nisrun.core.study_constants import DEFAULT_STUDY_CONSTANTS, StudyConstants
from nisrun.core.validation import StrictModel

PositiveInt = Annotated[int, Field(ge=1, strict=True)]
NonNegativeInt = Annotated[int, Field(ge=0, strict=True)]
NonNegativeFloat = Annotated[float, Field(ge=0)]
PositiveFloat = Annotated[float, Field(gt=0)]
Probability = Annotated[float, Field(gt=0, lt=1)]
CodecName = Literal["flow", "identity", "variational"]
Factory = Callable[[int, int], Any]  # (p, q) → a user's part of a model

MODEL_NAMES = {"flow": "nis", "identity": "nn", "variational": "vae"}
NETWORK_PARTS = ("flow", "dynamics", "loss")
USER_PARTS = ("encoder", *NETWORK_PARTS)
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
LINEAR_MODEL_VALUES = WARM_START_VALUES | {"warm": True, "steps": 0}


class ModelConfig(StrictModel):
    """The `model` group.

    Attributes:
        codec, plus: The network: its encoder, and whether it has a second stage with backward
            dynamics and density weights.
        kind: `network` reports that network, `linear` the closed-form linear model, and `auto`
            the best of the linear, kernel and network models on validation data.
        encoder, flow, dynamics, loss: The dotted name of a user's function (p, q) → that part.
        factories: By part, those functions that Python passed as objects. They are not stored.
    """

    codec: CodecName
    plus: bool
    kind: Literal["network", "linear", "auto"] = "network"
    encoder: str | None = None
    flow: str | None = None
    dynamics: str | None = None
    loss: str | None = None
    factories: tuple[tuple[str, Factory], ...] = Field((), exclude=True, repr=False)

    @property
    def name(self) -> str:
        network_name = MODEL_NAMES[self.codec] + ("plus" if self.plus else "")
        return self.encoder or (network_name if self.kind == "network" else self.kind)

    @property
    def network_parts(self) -> tuple[str, ...]:
        """Those of NETWORK_PARTS that the user supplies."""
        return tuple(part for part in NETWORK_PARTS if getattr(self, part))

    def resolve_factories(self) -> dict[str, Factory]:
        """The function of each part that the user supplies, imported if it was given by name."""
        names = {part: name for part in USER_PARTS if (name := getattr(self, part))}
        return {
            part: dict(self.factories).get(part) or import_object(name, f"model.{part}")
            for part, name in names.items()
        }

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if self.encoder and self.network_parts:
            raise ValueError(
                f"model.{self.network_parts[0]} conflicts with model.encoder, whose macro step and "
                "decoder are fitted in closed form. Use model.flow in place of model.encoder."
            )
        if self.encoder and self.kind == "linear":
            raise ValueError("model.encoder conflicts with model=linear: remove one.")
        if self.flow and self.codec != "flow":
            raise ValueError("model.flow needs model=nis or model=nisplus.")
        return self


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
    fallback: bool | None = None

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

    @property
    def selects_model(self) -> bool:
        """Whether the kind of model is chosen on validation data.

        Unless `train.fallback` says otherwise, that is so for `model=auto`. A user's network part
        or a start from random weights asks for the network.
        """
        if self.train.fallback is not None:
            return self.train.fallback
        return self.model.kind == "auto" and self.train.warm and not self.model.network_parts

    @property
    def requires_network(self) -> bool:
        """Whether every model is the trained network."""
        return bool(self.train.steps) and not self.selects_model

    @model_validator(mode="before")
    @classmethod
    def _resolve_defaults(cls, values: Any) -> Any:
        """Fill in the keys whose null depends on the data's source, and on q.

        `model=linear` and `train.steps=0` are the same fit, under every training preset.
        """
        sim, scan, train, model = (values.get(name) for name in ("sim", "scan", "train", "model"))
        is_linear = isinstance(model, dict) and model.get("kind") == "linear"
        if isinstance(train, dict) and (is_linear or train.get("steps") == 0):
            values = values | {"train": (train := train | LINEAR_MODEL_VALUES)}
        target = sim.get("_target_") if isinstance(sim, dict) else None
        is_warm = not isinstance(train, dict) or train.get("warm")
        default = "auto" if values.get("q") == "auto" and is_warm and not target else 1
        values = values | {name: default for name in ("lag", "history") if values.get(name) is None}
        if isinstance(scan, dict) and scan.get("constraint") is None:
            is_built_in = str(target).startswith(BUILT_IN_SIMULATORS)
            values["scan"] = scan | {"constraint": "total" if is_built_in else "collective"}
        return values
