"""A stock Flower app on Ray: FedAvg, z-scores, the paper's network, and one local pass in each round."""

import logging
import time

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from sklearn.metrics import f1_score

from benchmarks.plain_network import PlainNetwork, paper_shape, train_plainly
from benchmarks.speed.rows import SKEWED, Files, dealt, pooled, standardised
from fedsharc.simulations.engines.ray_engine import connect

ROUNDS = 30  # as in the paper recipe
_BATCH = 64


def stock_flower(files: Files) -> tuple[float, tuple[float, int]]:
    """The seconds until its best validation macro-F1; that score, and its round."""
    logging.getLogger("flwr").setLevel(logging.ERROR)
    started, history = time.perf_counter(), []
    population, settings = dealt(files, **SKEWED)
    like, validation = pooled(population, "train").values, pooled(population, "validation")
    shape = paper_shape(like.shape[1], len(population.classes))
    client, server = ClientApp(), ServerApp()

    @client.train()
    def train(message: Message, context: Context) -> Message:
        inputs, labels = map(torch.tensor, ray.get(sites[int(context.node_config["partition-id"])]))
        module = PlainNetwork(shape)
        module.load_state_dict(message.content["arrays"].to_torch_state_dict())
        metrics = MetricRecord({"loss": train_plainly(module, inputs, labels, _BATCH), "num-examples": len(labels)})
        return Message(RecordDict({"arrays": ArrayRecord(module.state_dict()), "metrics": metrics}), reply_to=message)

    @server.main()
    def main(grid: Grid, _: Context) -> None:
        torch.manual_seed(0)
        module, inputs = PlainNetwork(shape), torch.tensor(standardised(validation.values, like))

        @torch.no_grad()
        def evaluate(index: int, arrays: ArrayRecord) -> None:
            module.load_state_dict(arrays.to_torch_state_dict())
            score = f1_score(validation.labels, module(inputs).argmax(dim=1), average="macro")
            history.append((score, index, time.perf_counter() - started))

        strategy = FedAvg(fraction_evaluate=0, min_train_nodes=settings.sites, min_available_nodes=settings.sites)
        strategy.start(grid, ArrayRecord(module.state_dict()), ROUNDS, evaluate_fn=evaluate)

    # Only so that Ray and Flower contact nothing outside.
    with connect("local") as ray:
        sites = [ray.put((standardised(own.train.values, like), own.train.labels)) for own in population.sites.values()]
        run_simulation(
            server, client, settings.sites, backend_config={"client_resources": {"num_cpus": 1, "num_gpus": 0}}
        )
    score, index, seconds = max(history)
    return seconds, (score, index)
