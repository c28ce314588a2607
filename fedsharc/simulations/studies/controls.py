"""One point of a study's grid as trials: its own run and the controls, each with its settings and its name."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fedsharc.core.errors import InputError
from fedsharc.core.own_code import PARTS, is_own, title_of
from fedsharc.models.neural.network import spec_of
from fedsharc.models.spec import MODELS
from fedsharc.server.configuration import PARAMS, flat_params, resolve_settings
from fedsharc.server.own_parts import has_own_layers
from fedsharc.server.run_folder import absolute
from fedsharc.shared.inputs import are_captures
from fedsharc.shared.recipes import PARTS_OFF
from fedsharc.shared.settings import Settings, foreign_to, tagged
from fedsharc.strategies import strategy_defaults, takes_param

TrialKind = Literal["federated", "pooled", "alone", "lightgbm"]

ROW_SETTINGS, _SKEW = set(tagged("rows")), set(tagged("skew"))
# What only a federation has. A control takes the recipe's own values for these.
_FEDERATION = {
    *tagged("Strategies", "group"),
    *tagged("Privacy", "group"),
    *tagged("Personalisation", "group"),
    *PARTS_OFF,
}
_FEDERATION |= {"flipping_sites", "scaling_sites", "update_scale"}
_SITES = _SKEW | {"sites", "smallest_site", "partition_seed"}
# These stand for rows held elsewhere, which a control has none of. Its warm start stays, as a part of training.
_NO_SYNTHETIC_SAMPLES = {"stand_in_vote": False, "rehearsal": False}
_CONTROL_NAMES = {"pooled": "pooled", "alone": "each site alone", "lightgbm": "pooled LightGBM"}


@dataclass(frozen=True)
class Trial:
    kind: TrialKind
    method: str  # what sets it apart from the study's other trials, skew and seed aside
    skew: str  # empty for pooled rows
    varied: dict[str, Any]  # the settings that the grid changes
    settings: Settings
    chosen: dict[str, Any]  # from which the settings were resolved
    point: dict[str, Any]  # those of them that come from the grid

    @property
    def key(self) -> str:
        """Equal for trials that would give the same result on the same files."""
        described = self.settings.model_dump_json(
            exclude={"implied", "figure_files", "engine", "ray_address", "gpus_per_site"}
        )
        own_files = b"".join(path.read_bytes() for path in self.settings.own_files.values() if path.is_file())
        return hashlib.sha256(f"{self.kind} {described}".encode() + own_files).hexdigest()[:12]


def trial_and_controls(
    base: dict[str, Any], points: list[tuple[str, dict[str, Any]]], varied: list[str]
) -> Iterator[Trial]:
    point = {name: value for _, settings in points for name, value in settings.items()}
    if (model := point.get("model")) in MODELS.names or is_own(model):
        # Where the grid varies the model, a setting for all runs goes to the models that have it.
        foreign = {*foreign_to(spec_of(str(model))), *tagged("built-in") * has_own_layers(str(model))}
        base = {name: value for name, value in base.items() if name not in foreign}
    # Likewise for the strategies' params.
    strategy = str((base | point).get("strategy", "default"))
    base, point = (for_strategy(each, strategy) for each in (base, point))
    chosen = base | point
    if chosen.get("engine", "local") != "local":
        raise InputError("engine: a study runs each simulation in one process. Use --ray to spread the runs.")
    is_network = (settings := resolve_settings(chosen)).is_network
    has_loose_files = settings.partition == "folders" and not all(Path(path).is_dir() for path in settings.data)
    if (has_loose_files or settings.partition == "files") and are_captures(settings.data, settings.data_options):
        # Each site's captures get their own split and injected attacks, which a pooled control must share.
        raise InputError('partition: in a study, give each site\'s captures as a folder, with partition = "folders".')
    without_synthetic_samples = _NO_SYNTHETIC_SAMPLES if is_network else {"stand_in_vote": False}
    # Trees have no recipe, so these are simply settings of the model.
    of_federation = _FEDERATION - (set() if is_network else {"balance", "patience", "shift_logits"})
    of_federation |= {name for name in chosen if name.startswith(PARAMS)}
    own = {name: value for name, value in base.items() if name in PARTS_OFF}
    own |= {name: value for name, value in chosen.items() if name not in of_federation} | without_synthetic_samples
    kinds: dict[TrialKind, dict[str, Any]] = {
        "federated": chosen,
        "pooled": {name: value for name, value in own.items() if name not in _SITES - ROW_SETTINGS} | {"pooled": True},
        "alone": own,
        "lightgbm": {name: value for name, value in chosen.items() if name in ROW_SETTINGS} | {"sites": 1},
    }
    for kind, kept in kinds.items():
        settings = absolute(resolve_settings(kept))
        is_pooled = kind in ("pooled", "lightgbm")
        shown = (
            kept.keys()
            - _SKEW
            - (set() if kind == "federated" else {"pooled"})
            - (set() if kind == "federated" else of_federation)
            - (_SITES if is_pooled else set())
        )
        labels = [
            label
            for label, changed in points
            if label and not changed.keys() & _SKEW and (kind == "federated" or (changed and changed.keys() <= shown))
        ]
        for label, changed in points:
            if label not in labels:
                labels += [_describe(name, value) for name, value in changed.items() if name in shown]
        if kind == "federated" and settings.strategy != "default":
            # A baseline that got a part of the recipe back from [settings] must not pass for the plain one.
            plain = strategy_defaults(settings.strategy)
            restored = [name for name in plain if name in base and name not in varied and base[name] != plain[name]]
            labels += [_describe(name, base[name]) for name in restored]
        method = ", ".join(labels if kind == "federated" else [_CONTROL_NAMES[kind], *labels]) or (
            "pooled" if settings.pooled else "federated"
        )
        flat = flat_params(dict(settings))
        values = {name: flat.get(name) for name in varied}
        skew = next((label for label, changed in points if label and changed.keys() & _SKEW), settings.skew)
        yield Trial(kind, method, "" if is_pooled else skew, values, settings, kept, point)


def for_strategy(settings: dict[str, Any], strategy: str) -> dict[str, Any]:
    def is_taken(param: str) -> bool:
        return is_own(strategy) and takes_param(strategy, param.removeprefix(PARAMS))

    return {name: value for name, value in settings.items() if not name.startswith(PARAMS) or is_taken(name)}


def _describe(name: str, value: Any) -> str:
    values = value if isinstance(value, list) else [value]
    if name in PARTS:
        return title_of(str(value))
    if name in ("data", "test"):
        return "+".join(str(Path(*Path(path).parts[-2:])) for path in values)
    if name == "epsilon" and value == math.inf:
        return "no privacy"
    text = "+".join(str(item).lower() if isinstance(item, bool) else str(item) for item in values)
    return f"{name.removeprefix(PARAMS)} {text or 'none'}"
