"""The log of a command that keeps running."""

import logging


def log_to_standard_error() -> None:
    handler, logger = logging.StreamHandler(), logging.getLogger("fedsharc")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
