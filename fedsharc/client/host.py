"""The process that a real site runs in."""

from typing import Literal

from fedsharc.client.policy import Policy
from fedsharc.core.hardware import Hardware, choose_hardware

# What a piece of work loads, at 150 to 250 MB each: the readers of files; PyTorch; LightGBM, SHAP and Numba; ONNX.
Libraries = Literal["readers", "torch", "trees", "exporter"]


class Host:
    """This one keeps whatever it has loaded. That of `site run` starts afresh between two sets of libraries."""

    starts_afresh = False

    def make_room(self, libraries: Libraries) -> None:
        """It may not return, so all that the site has done must be on the disk."""

    def hardware(self, policy: Policy, uses_torch: bool) -> Hardware:
        return choose_hardware(policy.device, policy.precision, policy.threads, uses_torch)
