"""The tables `equations` and `equation_fits` as text, for the terminal, Python and the report."""

import math

from nisrun.core.types import Row

MAX_DIGITS = 4


def format_estimate(value: float, error: float) -> str:
    """`value ± error`, rounded at the error's second digit, or at the value's fourth."""
    magnitude = math.floor(math.log10(abs(value)))
    exponent = magnitude if abs(magnitude) > 3 else 0
    last_digit = max(math.floor(math.log10(error or 1e-300)) - 1, magnitude + 1 - MAX_DIGITS)
    decimals, unit = max(exponent - last_digit, 0), 10.0**exponent
    text = f"({value / unit:.{decimals}f} ± {error / unit:.{decimals}f})"
    return f"{text}e{exponent}" if exponent else text


def format_equation(terms: list[Row], fit: Row) -> str:
    """One variable's equation, such as `dy1/dt = −(1.002 ± 0.023) y1 y2`."""
    name, right_side = fit["variable"], ""
    for row in (each for each in terms if each["variable"] == name):
        factors = row["term"].replace("^2", "²").replace("^3", "³").replace("*", " ")
        right_side += " − " if row["coefficient"] < 0 else " + "
        right_side += format_estimate(abs(row["coefficient"]), row["standard_error"])
        right_side += "" if factors == "1" else f" {factors}"
    sign = "−" if right_side.startswith(" −") else ""
    left_side = f"Δ{name}" if fit["form"] == "map" else f"d{name}/dt"
    return f"{left_side} = {sign}{right_side[3:] or 0}"


def describe_time(fit: Row) -> str:
    if fit["form"] == "map":
        return "Δ the change to the next frame"
    if math.isnan(fit["time_step"]):
        return "t in frames"
    if fit["time_unit"] == "s":
        return "t in seconds"
    return f"a time step of {fit['time_step']:g}"


def describe_rejection(fits: list[Row]) -> str:
    return f"No short equation fits: {fits[0]['reason']}."


def format_equations(terms: list[Row], fits: list[Row]) -> str:
    """The equations, the variables and the held-out fit; or why no equation fits."""
    if fits[0]["reason"]:
        return describe_rejection(fits)
    shares = (f"{f['skill_kept']:.0%} for {f['variable']}" for f in fits if f["skill_kept"] >= 0)
    return "\n".join(
        [
            f"Equations, with standard errors and {describe_time(fits[0])}:",
            *(f"  {format_equation(terms, fit)}" for fit in fits),
            *(f"  {fit['variable']} {fit['definition']}" for fit in fits),
            f"Share of the predictable change explained on held-out data: {', '.join(shares)}.",
        ]
    )
