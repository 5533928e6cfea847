"""`load` and `apply`."""

from os import PathLike
from typing import TYPE_CHECKING, Any

from torch import nn

from nisrun.api.request import Overrides, check_overrides, load_config_with_parts, read_input
from nisrun.core.config import USER_PARTS, Factory
from nisrun.core.errors import SettingError, StoreError
from nisrun.results.base import convert_path
from nisrun.results.fit import Fit
from nisrun.storage.files import open_hdf5
from nisrun.storage.results import find_model_run, get_results_path
from nisrun.storage.tables import to_rows

if TYPE_CHECKING:
    import pandas as pd


def apply(fitted: Fit, x: Any, overrides: Overrides = None) -> "pd.DataFrame":
    """The macro time series of new recordings, read and cleaned as the model's own data were.

    Args:
        x: As for `fit`.
        overrides: `sim.*` options, in place of the model's own.

    Returns:
        The columns `source`, `subject`, `trajectory` and `row` (in the source, from 0), and y1 to
        yq. Incomplete frames are left out; `attrs["notes"]` says what was read and dropped.
    """
    import pandas as pd

    if not isinstance(fitted, Fit):
        raise SettingError(f"fitted must be a Fit, such as scan.fit, not {type(fitted).__name__}.")
    overrides = check_overrides(overrides)
    if unknown := [key for key in overrides if not key.startswith("sim.")]:
        raise SettingError(f"{unknown[0]} does not apply to a fitted model; only sim.* options do.")
    options = {key[4:]: value for key, value in overrides.items()}
    if fitted.reading.get("confounds") and not options.get("confounds"):
        raise SettingError("This model's data had confounds regressed out: add sim.confounds.")
    stored = {key: value for key, value in fitted.reading.items() if key != "path"}
    if stored.get("censor"):  # those masks belong to the model's own recordings
        del stored["censor"]
    data = read_input(x, None, stored | options, fitted)
    labels = {
        "source": data.sources,
        "subject": [data.subject_names[k] for k in data.subjects],
        "trajectory": range(len(data.lengths)),
    }
    frame = pd.DataFrame(labels).loc[lambda f: f.index.repeat(data.lengths)].reset_index(drop=True)
    macro = pd.DataFrame(fitted.model.encode(data.frames), columns=range(1, fitted.q + 1))
    frame = frame.assign(row=data.rows).join(macro.add_prefix("y"))
    frame.attrs["notes"] = list(data.notes)
    return frame


def load(
    path: str | PathLike[str],
    run: str | None = None,
    model: nn.Module | Factory | None = None,
    overrides: Overrides = None,
) -> Fit:
    """A model saved by `Fit.save`, or one from a results directory or file.

    Files hold the weights of your own modules, but no code. So give those again, each as a module
    with the same layers, as the function (p, q) that creates it, or as that function's name.

    Args:
        run: The `run` column of /summary, if the results hold more than one model.
        model: Your own encoder.
        overrides: Your own flow or dynamics, such as {"model.flow": create_flow}.
    """
    if model is not None and not callable(model):
        raise SettingError(f"model must be a torch.nn.Module, not {type(model).__name__}.")
    settings = check_overrides(overrides) | ({} if model is None else {"model.encoder": model})
    if unknown := sorted(settings.keys() - {f"model.{part}" for part in USER_PARTS}):
        raise SettingError(f"{unknown[0]} does not apply to a stored model.")
    factories = load_config_with_parts("nisplus", "default", settings).model.resolve_factories()
    with open_hdf5(get_results_path(convert_path(path))) as file:
        if "runs" not in file:
            return Fit.read_group(file, factories)
        if f"runs/{(run := run or find_model_run(file))}/model" not in file:
            runs = {row["run"] for row in to_rows(file["summary"]) if row["status"] == "ok"}
            raise StoreError(
                f"{path} holds {len(runs)} fitted models. Give one's file, jobs/<run>.h5, where "
                "<run> is in the run column of /summary."
            )
        return Fit.read_group(file["runs"][run], factories)
