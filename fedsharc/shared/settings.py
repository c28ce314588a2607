"""Every setting of a run. `docs/settings.md` says what each one means."""

import math
from pathlib import Path
from typing import Annotated, Literal, Self

import tomli_w
from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from fedsharc.core.hardware import Device, Precision
from fedsharc.core.limits import MAX_MASKED_SITES, MIN_CLIP_NORM, MIN_COHORT
from fedsharc.core.records import Names, Record, listed
from fedsharc.data.layouts.layout import Task
from fedsharc.models.neural.local_work import Optimiser
from fedsharc.models.neural.network import Size
from fedsharc.selection.rules import SelectorName
from fedsharc.shared.recipes import (
    MODEL_SETTINGS,
    MODELS,
    PRIVATE,
    STRATEGIES,
)

Recipe = Literal["default", "paper"]
Partition = Literal["iid", "dirichlet", "classes", "quantity", "files", "column"]
Engine = Literal["local", "ray", "flwr", "deployment"]

DATAFRAME = "<DataFrame>"  # stands in the settings for rows that were passed in memory
MAX_SITES = 10_000
MAX_LEAVES = 1024
_MIN_CAP = 100
_MAX_EPSILON = 100
# Settings that name a file when they end in this way.
FILE_SETTINGS = {"strategy": ".py", "layout": ".toml"}

# Settings that would silently do nothing under another partition, or for the other model.
_PARTITION_SETTINGS = {
    "dirichlet_alpha": ("dirichlet", "quantity"),
    "classes_per_site": ("classes",),
    "skew_by": ("dirichlet", "classes"),
}
# Real sites name their own files, and no one deals their rows.
SIMULATION_SETTINGS = (
    *("data", "test", "layout", "label", "sites", "partition", "dirichlet_alpha", "classes_per_site", "skew_by"),
    *("site_column", "smallest_site", "flipping_sites", "scaling_sites", "update_scale", "partition_seed"),
    *("engine", "ray_address", "gpus_per_site", "pooled", "test_share", "stack_sites"),
)
# These decide whom a run waits for, and are the only ones that may change when it is resumed.
WAITING_SETTINGS = ("deadline", "round_grace", "without")
_WITHOUT_PRIVATE_FORM = (
    *("model", "recipe", "strategy", "smote", "encoding", "class_cap", "boruta_alpha"),
    *("stand_in_vote", "rehearsal", "refit_steps", "patience", "local_steps", "local_epochs", "optimiser", "schedule"),
    *("fine_tune_share", "participation", "server_momentum", "server_learning_rate", "proximal_mu"),
    *("control_variates", "logit_adjustment", "scaling_sites", "pooled_share", "warm_start_steps"),
    *("selector", "pooled", "stack_sites"),
)

Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Settings(Record):
    model_config = ConfigDict(allow_inf_nan=False)

    # Rows
    data: Names = ()
    test: Names = ()
    test_share: float = Field(0.0, ge=0, le=0.9)
    layout: str = ""
    label: str = ""
    task: Task = "category"
    class_cap: int = Field(100_000, ge=0)
    keep_artefacts: bool = False
    leave_out: Names = ()

    # Sites
    pooled: bool = False
    sites: int = Field(10, ge=1, le=MAX_SITES)
    partition: Partition = "iid"
    dirichlet_alpha: float = Field(0.5, gt=0)
    classes_per_site: int = Field(2, ge=1)
    skew_by: Literal["category", "fine"] = "category"
    site_column: str = ""
    smallest_site: int = Field(20, ge=1)
    flipping_sites: int = Field(0, ge=0)
    scaling_sites: int = Field(0, ge=0)
    update_scale: float = Field(-10.0, ge=-1000, le=1000)

    # Features
    selector: SelectorName = "boruta-shap"
    features: int = Field(30, ge=1)
    keep: Names = ()
    strike: Names = ()
    fixed_features: Names = ()
    boruta_alpha: float = Field(0.05, gt=0, lt=1)
    top_k: Annotated[tuple[Annotated[int, Field(ge=0)], ...], BeforeValidator(listed)] = (20,)

    # Training
    model: str = "network"
    recipe: Recipe = "default"
    rounds: int = Field(46, ge=1)
    learning_rate: float = Field(0.003, gt=0)

    # The network and its local work
    encoding: Literal["rank", "standard"] = "rank"
    size: Size = "compact"
    tables: bool = True
    direct_path: bool = True
    smote: bool = False
    local_steps: int = Field(12, ge=1)
    local_epochs: float = Field(0.0, ge=0)
    batch_size: int = Field(0, ge=0)
    optimiser: Optimiser = "adam"
    schedule: Literal["cosine", "constant"] = "cosine"
    fine_tune_share: float = Field(0.0, ge=0, le=1)
    focal_gamma: float = Field(2.0, ge=0)
    clip_norm: float = Field(5.0, ge=0)

    # The parts of the default recipe
    stand_in_vote: bool = True
    warm_start_steps: int = Field(500, ge=0)
    rehearsal: bool = True
    warm_retrain: bool = True
    balance: float = Field(0.25, ge=0, le=1)
    server_momentum: float = Field(0.5, ge=0, lt=1)
    patience: int = Field(20, ge=0)
    pooled_share: float = Field(0.5, ge=0, lt=1)
    refit_steps: int = Field(5, ge=0)
    shift_logits: bool = True

    # Strategies
    strategy: str = "default"
    participation: float = Field(1.0, gt=0, le=1)
    server_learning_rate: float = Field(1.0, gt=0)
    proximal_mu: float = Field(0.0, ge=0)
    control_variates: bool = False
    logit_adjustment: float = Field(0.0, ge=0)
    distrusted_share: float = Field(0.2, ge=0, lt=0.5)

    # Trees
    trees: int = Field(32, ge=1, le=500)
    leaves: int = Field(256, ge=2, le=MAX_LEAVES)
    split_share: float = Field(0.3, gt=0, le=1)
    hierarchy: bool = False
    depth: int = Field(6, ge=1, le=12)
    tree_bins: int = Field(48, ge=2, le=255)
    feature_share: float = Field(0.7, gt=0, le=1)

    # Privacy
    masking: bool = False
    epsilon: float = Field(math.inf, ge=0.05, allow_inf_nan=True)
    delta: float = Field(1e-6, ge=1e-15, le=1e-3)

    # Seeds
    seed: Seed = 0
    split_seed: Seed = 0
    partition_seed: Seed = 0
    training_seed: Seed = 0

    # Machine
    engine: Engine = "local"
    device: Device = "auto"
    precision: Precision = "auto"
    threads: int = Field(1, ge=1)
    stack_sites: bool = False
    ray_address: str = ""
    gpus_per_site: float = Field(0.25, gt=0, le=1)

    # Real sites
    deadline: float = Field(3600.0, gt=0)
    round_grace: float = Field(120.0, ge=0)
    without: Names = ()

    # The settings that nobody chose, and that may therefore follow a new recipe, strategy or seed.
    implied: Names = ()

    @model_validator(mode="after")
    def _check_privacy(self) -> Self:
        if self.masking and self.participation < 1:
            raise ValueError(
                "participation: totals of changing sets of sites would give each one away. Remove it, or masking"
            )
        if self.masking and self.sites < MIN_COHORT:
            raise ValueError(f"masking: it cannot protect fewer than {MIN_COHORT} sites. Add sites")
        if self.masking and self.sites > MAX_MASKED_SITES:
            raise ValueError(f"masking: it is limited to {MAX_MASKED_SITES} sites. Use fewer, or --no-masking")
        if not self.is_private and self.delta != Settings.model_fields["delta"].default:
            raise ValueError("delta: does nothing without --epsilon. Add that, or remove delta")
        for name in _WITHOUT_PRIVATE_FORM if self.is_private else ():
            if (value := getattr(self, name)) != PRIVATE.get(name, Settings.model_fields[name].default):
                raise ValueError(f"{name}: {value!r} has no private form. Remove it, or drop --epsilon")
        if self.is_private and self.clip_norm < MIN_CLIP_NORM:
            raise ValueError(
                f"clip_norm: a private run must clip each row's gradient. Make it at least {MIN_CLIP_NORM}"
            )
        if self.is_private and self.epsilon > _MAX_EPSILON:
            raise ValueError(f"epsilon: above {_MAX_EPSILON} it protects nothing. Lower it, or drop --epsilon")
        return self

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.tables and self.encoding != "rank":
            raise ValueError('tables: they need ranks. Set tables = false or encoding = "rank"')
        if list(self.top_k) != sorted(set(self.top_k), reverse=True):
            raise ValueError("top_k: each number must be smaller than the one before, as in 20, 15, 10")
        if 0 < self.class_cap < _MIN_CAP:
            raise ValueError(f"class_cap: should be at least {_MIN_CAP}, or 0 for no cap")
        if self.test and not self.data:
            raise ValueError("test: there are no training rows to go with it. Give DATA too")
        if self.stack_sites and self.engine != "local":
            raise ValueError("stack_sites: only the local engine has the sites in one process. Remove one of them")
        if self.ray_address and self.engine != "ray":
            raise ValueError("ray_address: only the ray engine uses it. Add --engine ray")
        if self.engine == "deployment" and (self.flipping_sites or self.scaling_sites):
            raise ValueError("engine: a deployment's sites do not play attackers. Use another engine for that")
        if self.engine == "deployment" and self.test_share:
            raise ValueError("test_share: a deployment's sites hold out a fifth. Use another engine for that")
        for name in WAITING_SETTINGS if self.engine != "deployment" else ():
            if getattr(self, name) != Settings.model_fields[name].default:
                raise ValueError(f"{name}: only a deployment uses it. Remove it, or add --engine deployment")
        if self.strategy not in STRATEGIES and not self.strategy.endswith(".py"):
            raise ValueError(
                f"strategy: should be one of {', '.join(STRATEGIES)}, or a .py file, not {self.strategy!r}"
            )
        if self.server_momentum and self.strategy in ("fedadam", "fedyogi"):
            raise ValueError(f"server_momentum: {self.strategy} has a momentum of its own. Remove it")
        # With one site, the column is merely dropped, as it must be for a study's pooled controls.
        if (self.partition == "column") != bool(self.site_column) and not (self.site_column and self.sites == 1):
            raise ValueError("site_column: it goes with the column partition. Give both, or neither")
        for name, partitions in _PARTITION_SETTINGS.items():
            if self.partition not in partitions and getattr(self, name) != Settings.model_fields[name].default:
                raise ValueError(
                    f"{name}: does nothing under the {self.partition} partition. Add --partition {partitions[0]}"
                )
        if self.test_share and self.test:
            raise ValueError("test_share: the test rows are already given. Remove it, or --test")
        return self

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        if not (kind := MODELS.get(self.model)):
            raise ValueError(f"model: should be one of {', '.join(MODELS)}, not {self.model!r}")
        for name, reason in self.unused.items():
            default = kind.implied.get(name, Settings.model_fields[name].default)
            if name not in self.implied and getattr(self, name) != default:
                raise ValueError(f"{name}: {reason}. Remove it, from the --config file too")
        if both := set(self.strike) & {*self.keep, *self.fixed_features}:
            raise ValueError(f"strike: {min(both)} is also to be kept. Choose one")
        if len(set(self.keep)) > min(filter(None, (self.features if self.has_vote else math.inf, *self.top_k))):
            raise ValueError("keep: names more features than `features` or `top_k` allows. Raise those, or keep fewer")
        return self

    @property
    def unused(self) -> dict[str, str]:
        """The settings that this model and selector have no use for, and why."""
        foreign = sorted(MODEL_SETTINGS - set(MODELS[self.model].settings))
        unused = dict.fromkeys(foreign, f"does not apply to the {self.model} model")
        if self.fixed_features:
            return unused | dict.fromkeys(
                ("selector", "features", "boruta_alpha"), "does nothing beside fixed_features"
            )
        needs = {"features": self.has_vote, "boruta_alpha": self.selector == "boruta-shap"}
        return unused | {name: f"does nothing beside the selector {self.selector}" for name in needs if not needs[name]}

    @property
    def family(self) -> str:
        return MODELS[self.model].family

    @property
    def has_vote(self) -> bool:
        return self.selector != "none" and not self.fixed_features

    @property
    def most_features(self) -> float:
        """Of the first model."""
        if self.fixed_features:
            return len({*self.fixed_features, *self.keep})
        return self.features if self.has_vote else math.inf

    @property
    def is_private(self) -> bool:
        return math.isfinite(self.epsilon)

    @property
    def own_files(self) -> dict[str, Path]:
        """The user's files beside the rows, by the setting that names each."""
        named = {name: getattr(self, name) for name in FILE_SETTINGS}
        return {name: Path(value) for name, value in named.items() if value.endswith(FILE_SETTINGS[name])}

    @property
    def needs_mixtures(self) -> bool:
        for_network = self.family == "network" and (self.rehearsal or self.warm_start_steps > 0)
        return for_network or (self.stand_in_vote and self.has_vote)

    @property
    def skew(self) -> str:
        """The partition in words."""
        if self.pooled:
            return "pooled"
        by_label = ", by fine label" * (self.skew_by == "fine")
        return {
            "iid": "IID",
            "dirichlet": f"Dirichlet {self.dirichlet_alpha:g}{by_label}",
            "classes": f"{self.classes_per_site} class{'es' * (self.classes_per_site > 1)} per site{by_label}",
            "quantity": f"quantity skew {self.dirichlet_alpha:g}",
            "files": "one site per file",
            "column": f"one site per {self.site_column}",
        }[self.partition]

    def split_rounds(self, is_warm_retraining: bool) -> tuple[int, int]:
        """The network's local and pooled rounds."""
        pooled = int(self.rounds * self.pooled_share)
        return -(-(self.rounds - pooled) // (1 + is_warm_retraining)), pooled

    def to_toml(self, of_real_sites: bool = False) -> str:
        return tomli_w.dumps(self.model_dump(exclude=set(SIMULATION_SETTINGS) if of_real_sites else None))
