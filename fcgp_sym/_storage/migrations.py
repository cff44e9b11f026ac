"""Results of earlier formats, in the terms of today's. Each keeps the predictions that it had."""

from typing import Any

from .._fitting.table import second_order_is_gp
from .._posterior.task import CROSS_ENTROPY


def upgraded(result: dict[str, Any], version: int) -> dict[str, Any]:
    if version != 1:
        return result
    method, info = result["method"], dict(result["info"])
    if method == "saddle" and result["loss"] == CROSS_ENTROPY:
        info["averaged"] = False  # its probabilities were the softmax of the mean
    if method == "gp" and result["order"] == 2 and not second_order_is_gp(result["net"]):
        # This was the network's own second cumulant, and not its wide limit.
        return result | {"method": "saddle", "info": info | {"method": "saddle"}, "options": {}}
    return result | {"info": info}
