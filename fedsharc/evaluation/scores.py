"""A model's scores and SHAP importance, as plain values."""

from fedsharc.core.records import Record


class Averages(Record):
    precision: float
    recall: float
    f1: float


class ClassScores(Averages):
    rows: int
    predicted: int
    roc_auc: float | None  # None where there are too few rows
    pr_auc: float | None


class Scores(Record):
    rows: int
    macro_f1: float
    accuracy: float
    macro: Averages
    weighted: Averages
    intervals: dict[str, tuple[float, float]]  # 95%, from resampling the rows
    false_alarm_rate: float | None  # the share of benign rows that were called an attack
    detection_rate: float | None = None  # the share of attack rows that were called any attack
    roc_auc: float | None
    pr_auc: float | None
    kappa: float
    mcc: float
    brier: float | None
    calibration_error: float | None
    per_class: dict[str, ClassScores]
    confusion: list[list[int]]  # [true, predicted], in the order of per_class


class ClassCurves(Record):
    false_positive_rate: list[float]
    recall: list[float]
    precision: list[float]


class Calibration(Record):
    confidence: list[float]
    accuracy: list[float]
    rows: list[int]


class Curves(Record):
    per_class: dict[str, ClassCurves]
    calibration: Calibration


class Importance(Record):
    """Mean SHAP values over training rows. Each list follows the model's features."""

    unit: str
    rows: int
    overall: list[float]  # absolute, over every output, each class's rows weighing the same
    absolute: dict[str, list[float]]  # class -> absolute, towards that class, on its own rows
    signed: dict[str, list[float]]
