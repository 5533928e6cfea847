"""A preset's results.h5, as the figures read it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from nisrun.core.errors import SettingError, StoreError
from nisrun.storage.files import open_hdf5
from nisrun.storage.records import JobRecord, read_metadata, read_record
from nisrun.storage.results import get_results_path, read_results
from nisrun.storage.settings import flatten_config


@dataclass(frozen=True)
class Sweep:
    """Rows of /summary, each with every key of its config, and their jobs' records."""

    path: Path
    rows: pd.DataFrame

    @classmethod
    def read(cls, output_directory: Path, config_keys: list[str] | None = None) -> Self:
        """The successful runs. `config_keys` selects and orders them, among any others."""
        summary = read_results(output_directory).query("status == 'ok'")
        with open_hdf5(get_results_path(output_directory)) as file:
            job_metadata = [
                read_metadata(file["runs"][job_id]) for job_id in summary["run"].unique()
            ]
        if config_keys is not None:
            by_key = {metadata["key"]: metadata for metadata in job_metadata}
            job_metadata = [by_key[key] for key in dict.fromkeys(config_keys) if key in by_key]
        if not job_metadata:
            raise StoreError(f"{get_results_path(output_directory)} has no finished run to draw.")
        configs = pd.DataFrame(
            {"run": metadata["id"]}
            | {key: value for key, value in flatten_config(metadata["config"]) if "." in key}
            for metadata in job_metadata
        )
        measured = summary.drop(columns=configs.columns[1:], errors="ignore")
        return cls(get_results_path(output_directory), configs.merge(measured, on="run"))

    def check_compared_models(self) -> None:
        """Raise a SettingError if a figure would draw one model under another's name."""
        mislabelled = self.rows.query("model != fitted_model")
        if len(mislabelled):
            row = mislabelled.iloc[0]
            raise SettingError(
                f"This figure shows trained networks, but model={row['model']} gave "
                f"fitted_model={row['fitted_model']}. It needs a named network, "
                "train.steps above 0, and no train.fallback=true."
            )

    def filter_rows(self, values: dict[str, Any] | None = None, **column_values: Any) -> Self:
        """The rows with these values in these columns; None matches a null setting."""
        rows = self.rows
        for column, value in ((values or {}) | column_values).items():
            rows = rows[rows[column].isna() if value is None else rows[column] == value]
        return replace(self, rows=rows)

    def assign_column(self, name: str, values: Any) -> Self:
        return replace(self, rows=self.rows.assign(**{name: values}))

    def select_coarsest(self) -> Self:
        """Without the finer levels of a stacked encoder."""
        q = self.rows["q"]
        return replace(self, rows=self.rows[q == q.groupby(self.rows["run"]).transform("min")])

    def list_values(self, column: str) -> list[Any]:
        """A column's distinct values, in the order of the sweep."""
        return self.rows[column].unique().tolist()

    @cached_property
    def records(self) -> list[JobRecord]:
        with open_hdf5(self.path) as file:
            return [read_record(file["runs"][job_id]) for job_id in self.list_values("run")]

    @cached_property
    def first_record(self) -> JobRecord:
        """The record that represents these rows in a figure: the first seed's, never the best."""
        if self.rows.empty:
            raise StoreError(f"{self.path} lacks a run that this figure needs.")
        return replace(self, rows=self.rows[:1]).records[0]

    @cached_property
    def training_measures(self) -> pd.DataFrame:
        """The macro models' measures during training, with ΔJ where J was recorded.

        A micro model that has stopped keeps its last values.
        """
        frames = []
        for record in self.records:
            table = pd.DataFrame(record.tables["watched"]).sort_values("step", kind="stable")
            macro, micro = (table[table["scale"] == scale] for scale in ("macro", "micro"))
            micro = micro[micro["q"] == micro["q"].max()]  # the first level, if it is in the stack
            merged = pd.merge_asof(macro, micro, on="step", suffixes=("", "_micro"))
            for name in {"j", "j_paper"} & set(table.columns):
                merged[f"delta_{name}"] = merged[name] - merged[f"{name}_micro"]
            frames.append(merged.assign(run=record.metadata["id"]))
        return pd.concat(frames).merge(self.rows[["run", "q"]], on=["run", "q"])

    def average_checkpoints(self, column: str, first_step: int) -> Self:
        """With `column` as each run's mean from `first_step` on, or as its last value."""
        table = self.training_measures
        selected = table[table["step"] >= min(first_step, table["step"].max())]
        return self.assign_column(
            column, self.rows["run"].map(selected.groupby("run")[column].mean())
        )

    @property
    def final_measures(self) -> pd.DataFrame:
        """Each run's last row of `training_measures`."""
        return self.training_measures.groupby("run").tail(1)

    @property
    def schedule_description(self) -> str:
        """How these runs were trained, as one line of text."""
        row, seed_count = self.rows.iloc[0], len(self.list_values("seed"))
        steps = f"{row['train.steps']:,} steps of {row['train.batch']} pairs"
        if row["train.warm"]:
            training = f"train={row['train']}: from the best linear model"
        elif row["train"] == "paper":
            training = f"The paper's schedule: {steps}"
        else:
            training = f"train={row['train']}: {steps}, from random weights"
        bands = f"Mean ± SD of {seed_count} seeds" if seed_count > 1 else "One seed"
        return f"{training}. {bands}."
