"""A row of the benchmark table: a measured value and its goal."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measurement:
    case: str
    value: float
    unit: str
    maximum: float | None = None
    minimum: float | None = None
    detail: str = ""

    @property
    def meets_goal(self) -> bool:
        return (self.maximum is None or self.value <= self.maximum) and self.value >= (self.minimum or 0)

    def format_row(self) -> str:
        goal = "" if self.maximum is None else f"at most {self.maximum}"
        if self.minimum:
            goal = f"at least {self.minimum}"
        if not self.meets_goal:
            goal += ": **missed**"
        formatted_value = f"{self.value:.2f}" if self.value < 20 and self.value % 1 else f"{self.value:.0f}"
        return f"| {self.case} | {formatted_value}{self.unit} | {goal} | {self.detail} |"


def create_ratio(case: str, numerator: float, denominator: float, **goal: float) -> Measurement:
    return Measurement(case, numerator / denominator, "x", detail=f"{numerator:.2f} s / {denominator:.2f} s", **goal)
