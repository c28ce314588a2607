"""`on_round` callbacks for TensorBoard and MLflow. Each needs its own package.

fedsharc.simulate(rows, on_round=to_tensorboard("logs/first"))
"""

from collections.abc import Callable
from typing import Any


def numbers(scores: dict[str, Any]) -> dict[str, float]:
    """Each training counts its rounds from 0, so each gets curves of its own."""
    kept = {name: value for name, value in scores.items() if name not in ("stage", "round") and value is not None}
    return {f"{scores['stage']}/{name}": value for name, value in kept.items()}


def to_tensorboard(folder: str) -> Callable[[dict[str, Any]], None]:
    from torch.utils.tensorboard import SummaryWriter

    writer = SummaryWriter(folder)

    def log(scores: dict[str, Any]) -> None:
        for name, value in numbers(scores).items():
            writer.add_scalar(name, value, scores["round"])
        writer.flush()

    return log


def to_mlflow(scores: dict[str, Any]) -> None:
    """Call `simulate` inside `with mlflow.start_run():`."""
    import mlflow

    mlflow.log_metrics(numbers(scores), step=scores["round"])
