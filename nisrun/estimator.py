"""nisrun as a scikit-learn estimator."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, check_random_state, validate_data

from nisrun.analysis.inputs import AnalysisData
from nisrun.analysis.tasks import create_tasks, fit_models, resolve_scale
from nisrun.api.request import Model, Overrides, Request
from nisrun.core.errors import DataError, DataWarning, NisrunError, SettingError
from nisrun.core.types import Array
from nisrun.data.folds import Fold, TooShortError, detect_state_kind
from nisrun.data.pairs import LaggedPairs, create_pairs, get_frame_subjects
from nisrun.data.trajectories import Trajectories
from nisrun.measures.evaluation import Evaluation
from nisrun.preprocessing.outliers import check_outliers
from nisrun.results.fit import Fit

type RandomState = int | np.random.RandomState | np.random.Generator | None


@contextmanager
def _translate_errors() -> Iterator[None]:
    """scikit-learn's ValueError about an input, as a DataError."""
    try:
        yield
    except NisrunError:
        raise
    except ValueError as error:
        raise DataError(str(error)) from None


def _draw_seed(random_state: RandomState) -> object:
    """A draw from a generator; any other value is left for the config to validate."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31))
    return random_state


def _create_all_pairs(data: Trajectories, lag: int) -> LaggedPairs:
    pairs = create_pairs(data, get_frame_subjects(data), lag)
    if not len(pairs):
        raise DataError(
            f"X has {len(data.frames)} samples, and no two of a group {lag} rows apart."
        )
    return pairs


class NIS(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The Neural Information Squeezer: a transformer from channels to q macro variables.

    X is [time, channel] with its rows in time order, or [trajectory, time, channel]. It must be
    finite, and is used as it is: cleaning is left to the other steps of a Pipeline.

    Args:
        q: The number of macro variables, or "auto" for the best scale of a scan.
        model: As for `nisrun.fit`.
        train: The name of a training preset.
        lag: The rows between a state and its effect.
        random_state: The seed as a whole number; or a NumPy `RandomState` or `Generator`, or None
            for NumPy's global one, from which each fit draws its seed.
        device: `auto`, `cpu` or `cuda`.
        overrides: Other config keys, such as {"train.steps": 500}.

    Attributes:
        result_: The `nisrun.Fit`, with its measures and report; None if X was too short for any.
        delta_j_: ΔJ on held-out data, in nats per dimension.
        q_: The number of macro variables.
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}

    def __init__(
        self,
        q: int | str = 2,
        *,
        model: Model = "auto",
        train: str = "default",
        lag: int = 1,
        random_state: RandomState = 0,
        device: str = "auto",
        overrides: Overrides = None,
    ) -> None:
        self.q, self.model, self.train, self.lag = q, model, train, lag
        self.random_state, self.device, self.overrides = random_state, device, overrides

    def _validate_frames(self, X: Any, reset: bool) -> NDArray:
        """X as finite floats, in its own shape."""
        shape = X.shape if getattr(X, "ndim", 2) == 3 else None
        with _translate_errors():
            frames = validate_data(
                self,
                X.reshape(-1, shape[2]) if shape else X,
                reset=reset,
                dtype=[np.float64, np.float32],
                ensure_min_features=2 if reset else 1,
            )
        return frames.reshape(shape) if shape else frames

    def _create_trajectories(self, X: Any, groups: ArrayLike | None, reset: bool) -> Trajectories:
        x = self._validate_frames(X, reset)
        names = getattr(self, "feature_names_in_", np.arange(1, x.shape[-1] + 1))
        labels = np.arange(len(x)) * (x.ndim == 3) if groups is None else np.asarray(groups)
        if labels.shape != (len(x),):
            raise DataError(f"groups has shape {labels.shape}, but X has length {len(x)}.")
        subject_names, subjects = np.unique(labels.astype(str), return_inverse=True)
        starts = np.arange(len(x)) if x.ndim == 3 else np.flatnonzero(np.diff(subjects, prepend=-1))
        return Trajectories(
            frames=x.reshape(-1, x.shape[-1]).copy(),
            lengths=np.diff(starts, append=len(x)) * (x.shape[1] if x.ndim == 3 else 1),
            subjects=subjects[starts],
            subject_names=tuple(subject_names.tolist()),
            channels=tuple(map(str, names)),
            grouped=groups is not None,
        )

    def fit(self, X: Any, y: Any = None, groups: ArrayLike | None = None) -> Self:
        """Fit the macro model and its micro baseline.

        Args:
            y: Ignored.
            groups: The subject of each row, or of each trajectory. No pair of frames spans two
                subjects, and whole subjects are held out.
        """
        seed = _draw_seed(self.random_state)
        keys = {"seed": seed, "lag": self.lag, "history": 1, "device": self.device}
        request = Request.from_arguments(self.q, self.model, self.train, self.overrides, keys)
        if request.config.lag == "auto":
            raise SettingError("NIS needs a whole number for lag; nisrun.scan chooses one.")
        keeps_offsets = request.options.get("standardize") is False
        for name in request.options.keys() - (["standardize"] if keeps_offsets else []):
            raise SettingError(f"sim.{name} does not apply to NIS; use a Pipeline, or nisrun.fit.")
        data = self._create_trajectories(X, groups, reset=True)
        data = replace(data, baselines_confirmed=keeps_offsets)
        check_outliers(data)
        self.result_: Fit | None = None
        try:
            result = request.run(AnalysisData(data))
        except TooShortError as error:
            if request.config.q == "auto":
                raise
            warnings.warn(f"{error} The model is linear, and has no measures.", DataWarning, 2)
            pairs = _create_all_pairs(data, self.lag)
            fold = Fold(pairs, pairs, pairs, detect_state_kind(data))
            (task,) = create_tasks(resolve_scale(request.config, fold.p), [fold], request.config)
            task = task.replace_with_linear_model()
            self.model_ = fit_models([task], request.create_trainer())[task].get_models()[-1]
        else:
            self.result_ = Fit.from_result(result, {}, request.defer_record(result))
            assert result.evaluation
            self.model_, fold = result.evaluation.model, result.evaluation.fold
        self._loss, self.q_ = fold.loss, self.model_.q
        self._n_features_out = self.q_
        self.delta_j_ = self.result_.delta_j if self.result_ else np.nan
        return self

    def transform(self, X: Any) -> Array:
        """The macro states [..., q] of X [..., channel]."""
        check_is_fitted(self)
        x = self._validate_frames(X, reset=False)
        return self.model_.encode(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], self.q_)

    def inverse_transform(self, X: Any) -> Array:
        """The micro states [..., channel] of macro states X [..., q]."""
        check_is_fitted(self)
        with _translate_errors():
            y = check_array(X, allow_nd=True)
        if y.shape[-1] != self.q_:
            raise DataError(f"The model has q={self.q_}, but X has shape {y.shape}.")
        return self.model_.decode(y.reshape(-1, self.q_)).reshape(*y.shape[:-1], -1)

    def predict(self, X: Any) -> Array:
        """The micro state [..., channel] one lag after each row of X, in its units."""
        check_is_fitted(self)
        x = self._validate_frames(X, reset=False)
        return next(self.model_.rollout(x.reshape(-1, x.shape[-1]))).reshape(x.shape)

    def score(self, X: Any, y: Any = None, groups: ArrayLike | None = None) -> float:
        """The skill on X: 1 − one-step loss / the loss of the best constant. Higher is better."""
        check_is_fitted(self)
        data = self._create_trajectories(X, groups, reset=False)
        pairs = _create_all_pairs(data, self.lag)
        fold = Fold(pairs, pairs, pairs, self.model_.kind, loss=self._loss)
        return Evaluation(self.model_, fold, pairs).prediction.skill
