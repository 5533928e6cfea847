"""`python -m nisrun.figures NAME`: run a preset as an ordinary sweep, and then draw it."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from nisrun.cli import run
from nisrun.cli.terminal import print_message
from nisrun.core.errors import SettingError
from nisrun.core.resources import count_usable_cores
from nisrun.figures import boids, discrete, fmri, information, life, sir, spring
from nisrun.figures.duration import estimate_training_seconds, format_duration
from nisrun.figures.protocols import PAPER_OVERRIDES
from nisrun.figures.sweep import Sweep
from nisrun.io.messages import format_count
from nisrun.report.style import use_style
from nisrun.runner.arguments import quote_value
from nisrun.runner.grid import Grid
from nisrun.runner.identity import compute_config_key
from nisrun.storage.files import write_atomically

DRAW_FUNCTIONS: dict[str, Callable[[Sweep], Figure]] = {
    "spring": spring.draw_figure,
    "information": information.draw_figure,
    "markov": discrete.draw_figure,
    "boolean": discrete.draw_figure,
    "sir-training": sir.draw_training,
    "sir-field": sir.draw_field,
    "sir-generalization": sir.draw_generalization,
    "sir-noise": sir.draw_noise,
    "boids": boids.draw_figure,
    "boids-noise": boids.draw_noise,
    "life": life.draw_figure,
    "fmri": fmri.draw_figure,
}
DOTS_PER_INCH = 200
THUMBNAIL_SIDE, THUMBNAIL_COLORS = 1080, 96
MISSING_RECORDINGS_MESSAGE = (
    "fig-fmri needs recordings: make fig-fmri FILM=... REST=... [LABELS=...]"
)


@dataclass(frozen=True)
class Target:
    """A figure's sweep, checked and ready to run."""

    name: str
    output_directory: Path
    grid: Grid

    @classmethod
    def from_arguments(cls, name: str, args: Namespace) -> "Target":
        output_directory = args.out.expanduser() / (f"{name}-{args.train}" if args.train else name)
        overrides = [f"experiment={name.replace('-', '_')}", "report=false"]
        if args.train:
            overrides.append(f"train={args.train}")
        if args.train == "paper":
            overrides += PAPER_OVERRIDES.get(name, ())
        if name == "fmri":
            overrides += ["sim=file", f"sim.path={quote_value(args.film)},{quote_value(args.rest)}"]
            if args.labels:
                overrides.append(f"sim.labels={quote_value(args.labels)}")
        return cls(
            name,
            output_directory,
            Grid([*overrides, *args.overrides, f"out={output_directory}"], is_sweep=True),
        )


def save_figure(name: str, sweep: Sweep, directory: Path) -> Figure:
    """Write `name`.png and `name`.pdf."""
    sweep.check_compared_models()
    with use_style():
        figure = DRAW_FUNCTIONS[name](sweep)
        for suffix in ("png", "pdf"):
            with write_atomically(directory / f"{name}.{suffix}") as temporary_path:
                figure.savefig(temporary_path, format=suffix, dpi=DOTS_PER_INCH)
            figure.set_layout_engine("none")  # keep the first layout, which is slow to compute
    return figure


def save_thumbnail(path: Path, directory: Path) -> None:
    """A copy of a PNG for a web page, with fewer pixels and colours."""
    with Image.open(path) as image, write_atomically(directory / path.name) as temporary_path:
        thumbnail = image.convert("RGB")
        thumbnail.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.HAMMING)
        thumbnail.quantize(THUMBNAIL_COLORS, Image.Quantize.FASTOCTREE).save(
            temporary_path, "png", optimize=True
        )


def _print_time_estimate(targets: list[Target]) -> None:
    seconds, core_count = {}, count_usable_cores()
    for target in targets:
        points, options = target.grid.create_points()
        core_count = core_count if options.workers == "auto" else min(core_count, options.workers)
        seconds[target.name] = (
            estimate_training_seconds([point.job for point in points]) / core_count
        )
    print_message(
        f"Without stored jobs, the papers' schedule takes about "
        f"{format_duration(sum(seconds.values()))} on {format_count(core_count, 'CPU core')}. "
        "You can interrupt it; the same command resumes it."
    )
    if len(targets) > 1:
        print_message(
            "\n".join(
                f"  fig-{name}: {format_duration(duration)}" for name, duration in seconds.items()
            )
        )


def _parse_arguments(arguments: list[str]) -> Namespace:
    parser = ArgumentParser("python -m nisrun.figures", description=__doc__)
    parser.add_argument("name", choices=["all", *DRAW_FUNCTIONS])
    parser.add_argument("overrides", nargs="*", help="further nisrun settings, such as seed=0")
    parser.add_argument("--out", type=Path, default=Path("outputs/figures"))
    parser.add_argument("--train", default="", help="such as paper, instead of the preset's own")
    parser.add_argument("--film", default="", help="for fmri: a file, directory or glob")
    parser.add_argument("--rest", default="", help="for fmri: a file, directory or glob")
    parser.add_argument("--labels", default="", help="for fmri: names, networks and centroids")
    parser.add_argument("--small", type=Path, help="a directory for thumbnails of the PNGs")
    return parser.parse_intermixed_args(arguments)


def make_figures(arguments: list[str]) -> int:
    """The exit status is 0 only if every job succeeded. A sweep with failures is not drawn."""
    args = _parse_arguments(arguments)
    names = list(DRAW_FUNCTIONS) if args.name == "all" else [args.name]
    if "fmri" in names and not (args.film and args.rest):
        if args.name == "fmri" or args.film or args.rest:
            raise SettingError(MISSING_RECORDINGS_MESSAGE)
        print_message(f"Skipped: {MISSING_RECORDINGS_MESSAGE}")
        names.remove("fmri")
    targets, exit_status = [Target.from_arguments(name, args) for name in names], 0
    if args.train == "paper":
        _print_time_estimate(targets)
    for target in targets:
        print_message(f"fig-{target.name}")
        if status := run.run_jobs(target.grid):
            print_message(
                f"fig-{target.name} was not drawn, as its sweep is not complete.", error=True
            )
            if (exit_status := status) != 1:  # interrupted
                break
            continue
        keys = [compute_config_key(point.job) for point in target.grid.create_points()[0]]
        save_figure(target.name, Sweep.read(target.output_directory, keys), target.output_directory)
        if args.small:
            save_thumbnail(target.output_directory / f"{target.name}.png", args.small)
        print_message(f"Figure: {target.output_directory / target.name}.png and .pdf\n")
    return exit_status
