"""A run folder, opened from Python."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import pandas as pd

from fedsharc.core.errors import InputError
from fedsharc.detection.detector import Detector, load_model
from fedsharc.evaluation.scores import Scores
from fedsharc.server import run_folder
from fedsharc.shared.results import PersonalScores, Summary, made_up


@dataclass(frozen=True)
class Run:
    """A finished run: its folder `path`, and `summary`, which has the keys of `summary.json` as attributes.

    >>> run.summary.features.final
    """

    path: Path
    summary: Summary

    @property
    def scores(self) -> Scores:
        """Of the delivered model, on the test rows. `confusion` is [true class, predicted class].

        >>> run.scores.macro_f1, run.scores.per_class["Benign"].recall
        """
        return self.summary.scores

    @property
    def model(self) -> Detector:
        """The delivered model, read anew each time. Raises InputError if its folder was moved or changed.

        >>> run.model.predict(frame)
        """
        return load_model(self.path / run_folder.MODEL)

    @property
    def report(self) -> Path:
        """Where `report.html` is.

        >>> page = run.report.read_text(encoding="utf-8")
        """
        return self.path / run_folder.REPORT

    @property
    def rounds(self) -> pd.DataFrame:
        """The lines of `rounds.csv`: each round's validation scores, with the bytes and seconds so far.

        >>> run.rounds[["bytes_per_site", "validation_macro_f1"]]
        """
        return run_folder.rounds_table(self.summary)

    @property
    def per_class(self) -> pd.DataFrame:
        """Each class's test scores.

        >>> run.per_class.loc["Benign", "recall"]
        """
        rows = {name: scores.model_dump() for name, scores in self.scores.per_class.items()}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("class")

    @property
    def confusion(self) -> pd.DataFrame:
        """Test rows, by true class and predicted class.

        >>> run.confusion.loc["Benign"]
        """
        classes = list(self.scores.per_class)
        return pd.DataFrame(self.scores.confusion, classes, classes).rename_axis(index="true", columns="predicted")

    @property
    def sites(self) -> pd.DataFrame:
        """The delivered model's scores on each site's own test rows. Their confusion is in `summary.sites`.

        `held_class_f1` is the mean F1 of the classes in those rows. `macro_f1` is scikit-learn's, which also counts a
        class that was only predicted, as 0.

        >>> run.sites[["held_class_f1", "false_alarm_rate", "recall_Benign"]]
        """
        rows = {
            site.name: {"training_rows": sum(site.training_rows.values()), "test_rows": site.test_rows}
            | {"held_class_f1": site.macro_f1, "macro_f1": site.sklearn_macro_f1}
            | site.model_dump(include={"accuracy", "detection_rate", "false_alarm_rate"})
            | {f"recall_{name}": site.recall.get(name) for name in self.scores.per_class}
            for site in self.summary.sites
        }
        return pd.DataFrame.from_dict(rows, orient="index").apply(pd.to_numeric).rename_axis("site")

    @property
    def stages(self) -> pd.DataFrame:
        """Each stage's seconds, and the most bytes that a site sent and received in it.

        >>> run.stages.loc["train"]
        """
        moved = self.summary.bytes_by_stage
        rows = {
            stage: {"seconds": seconds} | {f"bytes_{way}": count for way, count in moved.get(stage, {}).items()}
            for stage, seconds in self.summary.seconds.items()
            if stage != "total"
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("stage")

    @property
    def personal(self) -> pd.DataFrame:
        """Under `personalise`, a line for each site's shared, personal and local-only model.

        >>> run.personal.groupby("model")[["held_class_f1", "unseen_recall"]].mean()
        """
        rows = [each.model_dump() | {"unseen": "+".join(each.unseen)} for each in self.summary.personal]
        table = pd.DataFrame(rows, columns=list(PersonalScores.model_fields))
        return table.astype(dict.fromkeys(table.columns.difference(["site", "model", "unseen"]), float))

    def __repr__(self) -> str:
        caveat = made_up(self.summary.data.origin.synthetic, self.summary.data.origin.injected)
        return f"Run({str(self.path)!r}, macro_f1={self.scores.macro_f1:.4f}{',' * bool(caveat)}{caveat})"


def load_run(path: str | PathLike[str]) -> Run:
    """Open a finished run's folder, or that of one of a study's runs. Raises InputError if it is neither.

    >>> run = fedsharc.load_run("run")
    """
    if run_folder.is_unfinished(folder := Path(path)) and not (folder / run_folder.SUMMARY).exists():
        raise InputError(f"{folder}: holds an unfinished run. {run_folder.resume_advice(folder)}")
    try:
        return Run(folder, run_folder.read_summary(folder))
    except OSError as error:
        raise InputError(f"{folder}: has no {run_folder.SUMMARY} to read. Name a finished run's folder.") from error
    except ValueError as error:
        raise InputError(
            f"{folder / run_folder.SUMMARY}: is damaged, or of a later fedsharc. Copy it again, or upgrade."
        ) from error
