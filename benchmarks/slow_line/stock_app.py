"""The peer's Flower app. SecAgg+ exists only for the legacy strategies and clients.

A SuperNode starts a process for each message. PyTorch is imported only by those that train, which favours the peer.
"""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Context
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import Grid, ServerApp

_BATCH = 64


def _network(rows: Any, weights: list[np.ndarray] | None = None) -> Any:
    import torch

    from benchmarks.plain_network import PlainNetwork, paper_shape

    torch.manual_seed(0)
    module = PlainNetwork(paper_shape(rows["inputs"].shape[1], int(rows["classes"])))
    if weights:
        module.load_state_dict(dict(zip(module.state_dict(), map(torch.tensor, weights), strict=True)))
    return module


def _weights(module: Any) -> list[np.ndarray]:
    return [each.numpy() for each in module.state_dict().values()]


class _Site(NumPyClient):
    def __init__(self, context: Context) -> None:
        self._file = str(context.node_config["rows"])

    def fit(self, parameters: list[np.ndarray], config: dict[str, Any]) -> tuple[list[np.ndarray], int, dict]:
        import torch

        from benchmarks.plain_network import train_plainly

        module = _network(rows := np.load(self._file), parameters)
        torch.set_num_threads(1)
        torch.manual_seed(config["round"])
        train_plainly(module, torch.tensor(rows["inputs"]), torch.tensor(rows["labels"]), _BATCH)
        return _weights(module), len(rows["labels"]), {}


client = ClientApp(lambda context: _Site(context).to_client(), mods=[secaggplus_mod])
server = ServerApp()


@server.main()
def main(grid: Grid, context: Context) -> None:
    import torch
    from sklearn.metrics import f1_score

    home, sites, rounds, most_rows = map(context.run_config.__getitem__, ("home", "sites", "rounds", "most-rows"))
    rows = np.load(Path(home, "validation.npz"))

    @torch.no_grad()
    def evaluate(_: int, weights: list[np.ndarray], __: object) -> None:
        predicted = _network(rows, weights)(torch.tensor(rows["inputs"])).argmax(dim=1)
        with Path(home, "history.jsonl").open("a") as history:
            print(json.dumps([time.time(), f1_score(rows["labels"], predicted, average="macro")]), file=history)

    strategy = FedAvg(
        fraction_evaluate=0,
        min_fit_clients=sites,
        min_available_clients=sites,
        evaluate_fn=evaluate,
        on_fit_config_fn=lambda index: {"round": index},
        initial_parameters=ndarrays_to_parameters(_weights(_network(rows))),
    )
    masked = SecAggPlusWorkflow(sites, sites // 2 + 1, max_weight=most_rows)
    DefaultWorkflow(masked)(grid, LegacyContext(context, ServerConfig(rounds), strategy))
