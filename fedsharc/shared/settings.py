"""Every setting of a run, with its meaning and where it applies. The checks, the options and the manual's page follow.

`models` and `partitions` name those for which a setting does something; with none, it does for all. Its `tags`:

    simulation  real sites name their own files and no one deals their rows, so a deployment has no use for it
    federated   a pooled run passes over it
    exact       a private run refuses any other value than its default there
    waiting     it decides whom a deployment waits for, and may change when a run is resumed
    rows        it changes which rows there are, so a study's controls follow it
    skew        it shapes the partition
    built-in    it shapes the built-in network, and does nothing to a user's own
"""

import math
from dataclasses import fields
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self, cast

import tomli_w
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from fedsharc.core.hardware import Device, Hardware, Precision, choose_hardware
from fedsharc.core.limits import MAX_MASKED_SITES, MIN_CLIP_NORM, MIN_COHORT
from fedsharc.core.own_code import is_own, title_of
from fedsharc.core.records import Names, Record, listed
from fedsharc.data.layouts.layout import Task
from fedsharc.data.options import DATAFRAME, DataOptions
from fedsharc.models.neural.architecture import Size
from fedsharc.models.neural.local_work import Descent, Optimiser, Personalisation
from fedsharc.models.neural.network import spec_of
from fedsharc.models.spec import MODELS, ModelSpec
from fedsharc.models.trees.oblivious import MAX_DEPTH
from fedsharc.selection.selector import SELECTORS
from fedsharc.shared.recipes import FEW_LOCAL_ROUNDS, FEW_ROWS, PARTS_OFF, PRIVATE

Recipe = Literal["default", "paper"]
Partition = Literal["iid", "dirichlet", "classes", "quantity", "files", "folders", "column"]
RowKind = Literal["auto", "devices", "flows"]
SkewBy = Literal["category", "fine"]
Personalise = Literal["none", "head", "finetune", "ditto"]
Param = bool | int | float | str | list[bool | int | float | str]
Engine = Literal["local", "ray", "flwr", "deployment"]

MAX_SITES = 10_000
MAX_LEAVES = 1024
_MIN_CAP = 100
_MAX_EPSILON = 100
# Settings that name a file when they end in this way.
FILE_SETTINGS = {"model": ".py", "selector": ".py", "strategy": ".py", "layout": ".toml", "labels": "", "from_run": ""}


Seed = Annotated[int, Field(ge=0, lt=2**32)]
TopK = Annotated[tuple[Annotated[int, Field(ge=0)], ...], BeforeValidator(listed)]
ModelName = Annotated[str, AfterValidator(MODELS.check)]
SelectorName = Annotated[str, AfterValidator(lambda name: SELECTORS.check(name, "none"))]


def _setting(
    group: str, usual_tags: str, default: Any, meaning: str, tags: str = "", models: str = "", **limits: Any
) -> Any:
    scope = {"group": [group], "tags": f"{usual_tags} {tags}".split(), "models": models.split()}
    scope["partitions"] = limits.pop("partitions", "").split()
    return Field(default, description=meaning, json_schema_extra=cast(Any, scope), **limits)


_rows, _sites = partial(_setting, "Rows", "rows"), partial(_setting, "Sites", "simulation")
_features, _training = partial(_setting, "Features", ""), partial(_setting, "Training", "")
_network, _trees = partial(_setting, "Network", "", models="network"), partial(_setting, "Trees", "")
_recipe = partial(_setting, "Default recipe", "", models="network")
_strategy = partial(_setting, "Strategies", "", models="network")
_personal = partial(_setting, "Personalisation", "exact federated", models="network")
_privacy, _seed = partial(_setting, "Privacy", ""), partial(_setting, "Seeds", "")
_machine, _waiting = partial(_setting, "Machine", ""), partial(_setting, "Deployment", "waiting federated")
_IN_ROUNDS, _DEALT, _SIMULATED = "network boosting", "federated skew", "simulation federated"


class Settings(Record):
    model_config = ConfigDict(allow_inf_nan=False)

    data: Names = _rows(
        (), "Tables or captures, or folders of them. With none, the traffic is synthetic.", "simulation"
    )
    test: Names = _rows((), "Test rows, scored as given. With none, a fifth of the rows is held out.", "simulation")
    test_share: float = _rows(0.0, "Above 0, the share of all files' rows to hold out.", "simulation", ge=0, le=0.9)
    layout: str = _rows("", "A TOML file that describes the table, or a built-in layout's name.", "simulation")
    label: str = _rows("", "The label column, if it is not the layout's.", "simulation")
    rows: RowKind = _rows(
        "auto", "Read Zeek logs as traffic or as tables of flows. auto goes by a label column.", "simulation"
    )
    labels: str = _rows("", "A table of the time ranges of real attacks in the captures.", "simulation")
    home_net: Names = _rows((), "A network of local devices in the captures, if it is not private.", "simulation")
    task: Task = _rows("category", "Which classes to tell apart.")
    class_cap: int = _rows(100_000, "The most training rows of a class: from 100, or 0 for all.", "exact", ge=0)
    keep_artefacts: bool = _rows(False, "Keep the columns that give the label away.")
    shared_columns: bool = _rows(
        False, "Use only the columns that the test rows have too, as of another dataset.", "simulation"
    )
    leave_out: Names = _rows((), "Categories or fine labels to keep out of training.")

    pooled: bool = _sites(False, "All rows at one site, and trees from the published libraries.", "exact")
    sites: int = _sites(10, "How many sites to simulate.", "federated", ge=1, le=MAX_SITES)
    partition: Partition = _sites("iid", "How the rows are dealt to the sites.", _DEALT)
    dirichlet_alpha: float = _sites(0.5, "Smaller is more non-IID.", _DEALT, partitions="dirichlet quantity", gt=0)
    classes_per_site: int = _sites(2, "How many classes each site holds.", _DEALT, partitions="classes", ge=1)
    skew_by: SkewBy = _sites("category", "The labels that are spread.", _DEALT, partitions="dirichlet classes")
    site_column: str = _sites("", "The column that names each row's site. Some layouts know one.", "rows skew")
    smallest_site: int = _sites(20, "The fewest training rows at a site.", "federated", ge=1)
    flipping_sites: int = _sites(0, "Attackers that flip their training labels.", "federated", ge=0)
    scaling_sites: int = _sites(0, "Attackers that scale their updates.", "federated exact", "network", ge=0)
    update_scale: float = _sites(-10.0, "The factor by which they scale them.", "federated", ge=-1000, le=1000)

    selector: SelectorName = _features(
        "boruta-shap", "How each site ranks the features for the vote, or a .py file.", "exact"
    )
    features: int = _features(30, "The most features that the vote keeps.", ge=1)
    keep: Names = _features((), "Columns to force in.")
    strike: Names = _features((), "Columns to force out.")
    fixed_features: Names = _features((), "Columns to use in place of the vote.")
    boruta_alpha: float = _features(0.05, "Boruta's significance level.", "exact", gt=0, lt=1)
    top_k: TopK = _features((20,), "Retrain on this many features; a falling list repeats that, and 0 skips it.")

    model: ModelName = _training("network", "The kind of model, or a .py file with your own.")
    from_run: str = _training("", "A finished run's folder, whose model this run updates.", "exact federated")
    recipe: Recipe = _training("default", "How the network is trained: our way, or as published.", "exact", "network")
    rounds: int = _training(46, "The most rounds of training. A model may change the default.", models=_IN_ROUNDS, ge=0)
    learning_rate: float = _training(0.003, "The size of a step, at its peak.", models=_IN_ROUNDS, gt=0)

    encoding: Literal["rank", "standard"] = _network("rank", "Whether inputs are ranks or z-scores.", "exact")
    size: Size = _network("compact", "The paper's size has no feature embeddings and no skip connection.", "built-in")
    width: float = _network(1.0, "Multiplies the units of every layer.", "built-in", ge=0.05, le=16)
    dropout: float = _network(
        0.0, "The share of the units dropped around the dense layer.", "built-in exact", ge=0, lt=1
    )
    weight_decay: float = _network(0.0, "Each step shrinks the weights by this times the learning rate.", ge=0, le=10)
    tables: bool = _network(
        True, "Feature embeddings: a learned vector for each level of a feature's rank.", "built-in"
    )
    direct_path: bool = _network(True, "A skip connection around the convolutions and the GRU.", "built-in")
    smote: bool = _training(False, "Oversample the two smallest classes at each site.", "exact local")
    local_steps: int = _network(12, "Steps at each site in a round.", "exact local", ge=1)
    local_epochs: float = _network(
        0.0, "Above 0, passes over a site's rows in place of those steps.", "exact local", ge=0
    )
    batch_size: int = _network(0, "0 takes the power of two nearest 20 * sqrt(rows) / sites, from 32 to 2,048.", ge=0)
    optimiser: Optimiser = _network("adam", "Each site starts a fresh one in each round.", "exact local")
    schedule: Literal["cosine", "constant"] = _network("cosine", "Of the learning rate over the rounds.", "exact")
    fine_tune_share: float = _network(
        0.0, "The last rounds, with Adam and raised focal alphas.", "exact local", ge=0, le=1
    )
    focal_gamma: float = _network(2.0, "The focal loss's exponent; 0 gives cross-entropy.", ge=0)
    clip_norm: float = _network(5.0, "The longest that a gradient may be; 0 for no limit.", ge=0)

    stand_in_vote: bool = _recipe(True, "Sites vote against synthetic samples too.", "exact federated", models="")
    warm_start_steps: int = _recipe(500, "The coordinator's first steps, on 256 synthetic samples each.", "exact", ge=0)
    rehearsal: bool = _recipe(True, "Sites fill their batches with synthetic samples.", "exact federated")
    warm_retrain: bool = _recipe(
        True, "A retraining starts from the first network or plain boosted trees, and is shorter.", models=_IN_ROUNDS
    )
    balance: float = _recipe(0.25, "A row weighs as its class's size to the minus this power.", models="", ge=0, le=1)
    server_momentum: float = _recipe(0.5, "Momentum on the mean update.", "exact local", ge=0, lt=1)
    patience: int = _recipe(20, "Stop after this many rounds without a lower loss.", "exact", models=_IN_ROUNDS, ge=0)
    pooled_share: float = _recipe(0.5, "The share of the rounds, the last, that are FedSGD.", "exact", ge=0, lt=1)
    few_local_rounds: bool = _recipe(
        True, "On under 50,000 rows, all but 2 of the local rounds may be left out.", "exact"
    )
    refit_steps: int = _recipe(
        5, "Exchanges that refit the last layer; each but the first checks a Newton step.", "exact", ge=0
    )
    compress: bool = _recipe(True, "Weights and local updates travel in 16 bits, and Hessians are reused.", "exact")
    shift_logits: bool = _recipe(True, "Shift the logits for the best validation macro-F1.", models="")

    strategy: str = _strategy(
        "default", "A published method in place of the default recipe, or a .py file.", "exact local"
    )
    params: dict[str, Param] = _strategy({}, "Your own strategy's settings, each as params.NAME.", "exact")
    with_recipe: bool = _strategy(
        False, "Keep the default recipe's parts on under a strategy, but for its momentum.", "exact"
    )
    participation: float = _strategy(1.0, "The share of the sites in each round.", "exact federated local", gt=0, le=1)
    server_learning_rate: float = _strategy(1.0, "The coordinator's step along the update.", "exact local", gt=0)
    proximal_mu: float = _strategy(0.0, "FedProx's pull towards the shared weights.", "exact local", ge=0)
    control_variates: bool = _strategy(False, "SCAFFOLD's correction of local gradients.", "exact local")
    logit_adjustment: float = _strategy(0.0, "Multiple of its log class shares that a site adds.", "exact local", ge=0)
    distrusted_share: float = _strategy(0.2, "The share of the sites that Krum and trimming distrust.", ge=0, lt=0.5)

    personalise: Personalise = _personal("none", "How each site makes the shared network its own.")
    personal_steps: int = _personal(200, "Of fine-tuning or Ditto, on 64 rows each.", ge=1)
    ditto_lambda: float = _personal(1.0, "Ditto's pull towards the shared weights.", gt=0)

    trees: int = _trees(32, "Trees in the forest.", models="forest", ge=1, le=500)
    leaves: int = _trees(256, "The most leaves in a tree.", models="forest tree", ge=2, le=MAX_LEAVES)
    split_share: float = _trees(0.3, "The share of the features drawn for each split.", models="forest", gt=0, le=1)
    hierarchy: bool = _trees(False, "First tell benign from attack, then the attacks apart.", models="boosting")
    depth: int = _trees(6, "The most levels of a boosted tree.", models="boosting", ge=1, le=12)
    tree_bins: int = _trees(48, "The most bins for a feature.", models="boosting forest tree", ge=2, le=255)
    feature_share: float = _trees(0.7, "The share of the features drawn for a round.", models="boosting", gt=0, le=1)

    masking: bool = _privacy(False, "Secure aggregation; on in a deployment of three or more sites.", "federated")
    epsilon: float = _privacy(
        math.inf, "The budget of differential privacy, from 0.05 to 100.", ge=0.05, allow_inf_nan=True
    )
    delta: float = _privacy(1e-6, "The guarantee's delta.", ge=1e-15, le=1e-3)
    noise: Literal["own", "shared"] = _privacy(
        "own", "Whether each site adds all of the noise, or a part of one.", "federated"
    )
    noise_cohort: float = _privacy(
        0.9, "The share of the sites that every total of a shared noise must have.", gt=0, le=1
    )
    colluders: int = _privacy(1, "Sites that may give their part of it away. A site's policy can raise that.", ge=0)
    teacher_rounds: int = _privacy(
        200, "Rounds of private trees from which a private network first learns.", models="network", ge=0
    )

    seed: Seed = _seed(0, "Seeds the split, the partition and training.", "rows")
    split_seed: Seed = _seed(0, "Seeds the split alone. By default it follows `seed`.", "rows")
    partition_seed: Seed = _seed(0, "Seeds the partition alone. By default it follows `seed`.", "simulation")
    training_seed: Seed = _seed(0, "Seeds training alone. By default it follows `seed`.", "rows")

    engine: Engine = _machine("local", "What runs the simulated sites.", _SIMULATED)
    device: Device = _machine("auto", "Where a network runs. Trees run on the CPU.")
    precision: Precision = _machine(
        "auto", "Of a network's training. On a CPU, steps too small to gain from bfloat16 use float32."
    )
    figure_files: bool = _machine(True, "Write each of the report's figures as PDF and SVG too.")
    threads: int = _machine(1, "Threads for each site.", ge=1)
    stack_sites: bool = _machine(False, "Several sites use the GPU at once.", "simulation exact", "network")
    ray_address: str = _machine("", "An existing Ray cluster.", _SIMULATED)
    gpus_per_site: float = _machine(0.25, "The share of a GPU that a site claims under Ray.", _SIMULATED, gt=0, le=1)

    deadline: float = _waiting(3600.0, "Seconds that one exchange may take.", gt=0)
    round_grace: float = _waiting(120.0, "Seconds that a round waits for the rest, once half have answered.", ge=0)
    without: Names = _waiting((), "Enrolled sites to leave out.")
    hold: bool = _waiting(False, "Give no site the model until `coordinator deliver`.")

    implied: Names = _setting("Files", "", (), "The settings that nobody chose, which follow a new recipe or seed.")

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
        if not self.is_private and self.delta != default_of("delta"):
            raise ValueError("delta: does nothing without --epsilon. Add that, or remove delta")
        for name in tagged("exact") if self.is_private else ():
            if (value := getattr(self, name)) != PRIVATE.get(name, default_of(name)):
                raise ValueError(f"{name}: {value!r} has no private form. Remove it, or drop --epsilon")
        if self.noise == "shared" and not (self.is_private and self.masking):
            raise ValueError("noise: a shared one takes --epsilon, and masking. Add those, or remove it")
        if self.is_private and self.hierarchy:
            raise ValueError("hierarchy: True has no private form. Remove it, or drop --epsilon")
        if self.is_private and self.depth > MAX_DEPTH:
            raise ValueError(f"depth: a private tree has at most {MAX_DEPTH} levels. Lower it")
        if self.is_private and not (self.is_network or self.model == "boosting"):
            raise ValueError(f"model: {self.model!r} has no private form. Remove it, or drop --epsilon")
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
        for name in tagged("waiting") if self.engine != "deployment" else ():
            if getattr(self, name) != default_of(name):
                raise ValueError(f"{name}: only a deployment uses it. Remove it, or add --engine deployment")
        if self.server_momentum and self.strategy in ("fedadam", "fedyogi"):
            raise ValueError(f"server_momentum: {self.strategy} has a momentum of its own. Remove it")
        # With one site, the column is merely dropped, as it must be for a study's pooled controls.
        if self.site_column and self.partition != "column" and self.sites > 1:
            raise ValueError("site_column: it goes with the column partition. Add --partition column")
        for name, partitions in scopes("partitions").items():
            if self.partition not in partitions and getattr(self, name) != default_of(name):
                raise ValueError(
                    f"{name}: does nothing under the {self.partition} partition. Add --partition {partitions[0]}"
                )
        if self.shared_columns and not self.test:
            raise ValueError("shared_columns: there are no test rows to share them with. Add --test")
        if not self.rounds and (self.is_private or not self.is_network or not self.warm_start_steps):
            raise ValueError("rounds: only a network with a warm start can do without. Make it at least 1")
        if self.test_share and self.test:
            raise ValueError("test_share: the test rows are already given. Remove it, or --test")
        return self

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        for name, reason in self.unused.items():
            if name not in self.implied and getattr(self, name) != self.spec.defaults.get(name, default_of(name)):
                raise ValueError(f"{name}: {reason}. Remove it, from the --config file too")
        if both := set(self.strike) & {*self.keep, *self.fixed_features}:
            raise ValueError(f"strike: {min(both)} is also to be kept. Choose one")
        if len(set(self.keep)) > min(filter(None, (self.features if self.has_vote else math.inf, *self.top_k))):
            raise ValueError("keep: names more features than `features` or `top_k` allows. Raise those, or keep fewer")
        return self

    @property
    def unused(self) -> dict[str, str]:
        """The settings that this model and selector have no use for, and why."""
        unused = dict.fromkeys(foreign_to(self.spec), f"does not apply to the {title_of(self.model)} model")
        if self.noise == "own":
            unused |= dict.fromkeys(("noise_cohort", "colluders"), "does nothing without --noise shared")
        if not self.is_private:
            unused["teacher_rounds"] = "does nothing without --epsilon"
        elif not self.is_network:
            unused |= dict.fromkeys(
                ("tree_bins", "feature_share", "balance", "warm_retrain"), "does nothing to private trees"
            )
        if "start" in self.spec.variant or (self.pooled and not self.is_network):
            unused["warm_retrain"] = "does nothing to trees that always start afresh"
        if self.personalise != "ditto":
            unused["ditto_lambda"] = "does nothing without --personalise ditto"
        if self.personalise in ("none", "head"):
            unused["personal_steps"] = "does nothing without --personalise finetune or ditto"
        if self.from_run:
            choosing = tagged("Features", "group")
            return unused | dict.fromkeys(choosing, "does nothing beside --from, which keeps the earlier features")
        if self.fixed_features:
            return unused | dict.fromkeys(
                ("selector", "features", "boruta_alpha"), "does nothing beside fixed_features"
            )
        needs = {"features": self.has_vote, "boruta_alpha": self.selector == "boruta-shap"}
        return unused | {name: f"does nothing beside the selector {self.selector}" for name in needs if not needs[name]}

    @property
    def spec(self) -> ModelSpec:
        return spec_of(self.model)

    @property
    def is_network(self) -> bool:
        return self.spec.kind == "network"

    @property
    def data_options(self) -> DataOptions:
        return DataOptions(
            **{
                field.name: getattr(self, field.name)
                for field in fields(DataOptions)
                if field.name in Settings.model_fields
            },
            is_private=self.is_private,
        )

    def hardware(self) -> Hardware:
        """This machine's."""
        return choose_hardware(self.device, self.precision, self.threads, self.is_network)

    @property
    def has_vote(self) -> bool:
        return self.selector != "none" and not (self.fixed_features or self.from_run)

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
        return {
            name: Path(value) for name, value in named.items() if value and value.lower().endswith(FILE_SETTINGS[name])
        }

    @property
    def needs_mixtures(self) -> bool:
        for_network = self.is_network and (self.rehearsal or self.warm_start_steps > 0)
        return for_network or bool(self.from_run) or (self.stand_in_vote and self.has_vote)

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
            "files": f"one site per {'DataFrame' if self.data == (DATAFRAME,) else 'file'}",
            "folders": "one site per folder",
            "column": f"one site per {self.site_column or 'source'}",
        }[self.partition]

    @property
    def recipe_in_words(self) -> str:
        """Which parts of the default recipe a network has. Empty for trees."""
        if not self.is_network or self.is_private:
            return ("private trees, then " * bool(self.teacher_rounds) + "DP-SGD") * (
                self.is_private and self.is_network
            )
        # One site has no other sites' rows to stand in for.
        parts = [name for name in PARTS_OFF if not (self.pooled and name in tagged("federated"))]
        on = [name for name in parts if getattr(self, name)]
        off = [name for name in parts if name not in on]
        if self.recipe == "paper" or not on:
            return ("paper's recipe" if self.recipe == "paper" else "no recipe") + f" with {', '.join(on)}" * bool(on)
        if len(on) < len(off):
            return f"only {', '.join(on)}"
        return "default recipe" + f" without {', '.join(off)}" * bool(off)

    @property
    def _can_spare_local_rounds(self) -> bool:
        """Whoever changes a setting of the local rounds needs them, or wants to see what it does to them."""
        is_built_in = self.is_network and self.tables and not (is_own(self.model) or "build" in self.spec.variant)
        is_usual = all(getattr(self, name) == default_of(name) for name in ("pooled_share", *tagged("local")))
        is_warmed = self.warm_start_steps >= default_of("warm_start_steps")
        return self.few_local_rounds and is_built_in and is_usual and is_warmed

    def split_rounds(self, is_warm_retraining: bool, rows: float = math.inf) -> tuple[int, int]:
        """The network's local and FedSGD rounds, on so many training rows."""
        local = self.rounds - (pooled := int(self.rounds * self.pooled_share))
        if rows < FEW_ROWS and self._can_spare_local_rounds:
            local = min(local, FEW_LOCAL_ROUNDS)
        return (-(-local // 2), -(-pooled // 2)) if is_warm_retraining else (local, pooled)

    def personalisation(self, classes: int) -> Personalisation | None:
        if self.personalise == "none":
            return None
        about = self.model_dump(include={"optimiser", "learning_rate", "focal_gamma", "clip_norm", "weight_decay"})
        descent = Descent(focal_alpha=(1.0,) * classes, **about)
        return Personalisation(
            method=self.personalise,
            descent=descent,
            steps=self.personal_steps,
            ditto_lambda=self.ditto_lambda,
            seed=self.training_seed,
        )

    def to_toml(self, of_real_sites: bool = False) -> str:
        return tomli_w.dumps(self.model_dump(exclude=set(tagged("simulation")) if of_real_sites else None))


def default_of(name: str) -> Any:
    return Settings.model_fields[name].default


@cache
def scopes(aspect: str) -> dict[str, list[str]]:
    """For each setting that declares any: its `group`, `tags`, `models` or `partitions`."""
    declared = {name: cast(Any, field.json_schema_extra)[aspect] for name, field in Settings.model_fields.items()}
    return {name: scope for name, scope in declared.items() if scope}


@cache
def tagged(tag: str, aspect: str = "tags") -> tuple[str, ...]:
    return tuple(name for name, scope in scopes(aspect).items() if tag in scope)


def foreign_to(spec: ModelSpec) -> list[str]:
    return sorted(name for name, models in scopes("models").items() if set(models).isdisjoint(spec.takes))
