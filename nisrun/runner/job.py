"""One job: an analysis and the data that it runs on."""

import json
from typing import Any

from nisrun.core.config import BUILT_IN_SIMULATORS, AnalysisConfig
from nisrun.core.file_config import FileConfig, Names
from nisrun.core.validation import StrictModel, translate_validation_errors
from nisrun.io.design import DesignFiles, read_design


class Noise(StrictModel):
    sigma: float | None
    delta_max: float | None
    alpha: float | None


class Job(AnalysisConfig):
    """A resolved config.

    Attributes:
        sim: A simulator's `_target_` and settings with the noise filled in, or the file options.
        names: The chosen `sim`, `model` and `train`.
    """

    sim: dict[str, Any]
    noise: Noise
    contrast: Names
    names: dict[str, str]

    @property
    def target(self) -> str | None:
        """The simulator's function; None for files."""
        return self.sim.get("_target_")

    @property
    def built_in(self) -> bool:
        return bool(self.target and self.target.startswith(BUILT_IN_SIMULATORS))

    @property
    def is_cross_validated(self) -> bool:
        """Whether the job fits a model on each of several folds."""
        return not self.built_in

    def read_design(self) -> DesignFiles:
        """The table of `study.design`, validated."""
        assert self.study.design
        encoding = FileConfig.with_defaults(**self.sim | {"path": self.study.design}).encoding
        return read_design(self.study.design, self.study.covariates, encoding)

    @property
    def files(self) -> list[FileConfig]:
        """How to read each condition; empty for a simulator."""
        if self.target:
            return []
        if self.study.design:
            return [self.read_design().create_config(self.sim)]
        with translate_validation_errors("sim"):
            first = FileConfig(**self.sim)
        return (
            [first, first.model_copy(update={"path": self.contrast})] if self.contrast else [first]
        )

    @property
    def data_key(self) -> str:
        """Equal for jobs that read or simulate the same trajectories."""
        others = [self.study.design, self.study.covariates] if self.study.design else self.contrast
        return json.dumps([self.sim, self.seed if self.target else others], sort_keys=True)

    @property
    def training_data_key(self) -> str:
        """Like `data_key`, but equal also where only a simulator's `test_` settings differ."""
        if not self.target:
            return self.data_key
        settings = {key: value for key, value in self.sim.items() if not key.startswith("test_")}
        return json.dumps([settings, self.seed], sort_keys=True)

    @property
    def config(self) -> dict[str, Any]:
        """Everything that the result depends on, by the keys that users type."""
        return self.model_dump(mode="json", exclude={"device", "names"})

    @property
    def labels(self) -> dict[str, Any]:
        """The columns of /summary that are known before the job runs."""
        levels = {name: self.sim.get(name, level) for name, level in self.noise}
        return {
            **self.names,
            "q": float("nan") if self.q == "auto" else self.q,
            "q_setting": str(self.q),
            "seed": self.seed,
            **{
                name: float(v) if isinstance(v, int | float) else None for name, v in levels.items()
            },
        }
