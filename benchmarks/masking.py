"""What it costs one site to quantise and mask an update: unfed beside the functions of Flower's SecAgg+ client.

Needs `pip install --no-deps flwr`. Only its arithmetic is called; nothing of Flower is started.
"""

import os
import time

import numpy as np
from flwr.common.secure_aggregation.ndarrays_arithmetic import (
    factor_combine,
    parameters_addition,
    parameters_mod,
    parameters_multiply,
    parameters_subtraction,
)
from flwr.common.secure_aggregation.quantization import quantize
from flwr.common.secure_aggregation.secaggplus_utils import pseudo_rand_gen

from unfed.protocol.fixed_point import UPDATE
from unfed.protocol.sums import Masking, Quantity, SumTask
from unfed.runtime.tensors import digest
from unfed.site.masks import stream

# Flower's defaults.
CLIP, LEVELS, MODULUS = 8.0, 2**22, 2**32


class Update(SumTask):
    quantities = None


def flower(update, secrets):
    """With the self-mask that its protocol needs to recover from dropouts."""
    words = factor_combine(1, quantize(parameters_multiply([update], 0.5), CLIP, LEVELS))
    shapes = [array.shape for array in words]
    words = parameters_addition(words, pseudo_rand_gen(os.urandom(32), MODULUS, shapes))
    for at, secret in enumerate(secrets.values()):
        combine = parameters_addition if at % 2 else parameters_subtraction
        words = combine(words, pseudo_rand_gen(secret, MODULUS, shapes))
    return parameters_mod(words, MODULUS)


def unfed(update, secrets):
    part = Update(None, masking=Masking(1, {}))
    vars(part)["quantities"] = {"update": Quantity(update.shape, UPDATE)}
    words = stream.quantised(part, {"update": np.float32(5000) * update})
    stream.add_masks(words, "2", secrets, os.urandom(32))
    return words


def unfed_with_the_models_hash(update, secrets):
    """Masks are bound to the model that the site was sent, which Flower's are not."""
    digest(update)
    return unfed(update, secrets)


def main():
    print(
        "| Sites | Weights | Flower, ms | unfed, ms | Ratio | With the model's hash, ms | Ratio |\n|"
        + "---|" * 7
    )
    for sites in (4, 20):
        secrets = {str(site): os.urandom(32) for site in range(sites) if site != 2}
        for size in (10_000, 1_000_000, 11_000_000):
            update = np.random.default_rng(0).normal(0, 0.01, size).astype(np.float32)
            times = {way: [] for way in (flower, unfed, unfed_with_the_models_hash)}
            for _ in range(max(3, 2_000_000 // size)):
                for way, taken in times.items():
                    began = time.process_time()
                    way(update, secrets)
                    taken.append(1000 * (time.process_time() - began))
            theirs, ours, hashed = map(np.median, times.values())
            print(
                f"| {sites} | {size:,} | {theirs:.3g} | {ours:.3g} | {theirs / ours:.1f} | {hashed:.3g} "
                f"| {theirs / hashed:.1f} |"
            )


if __name__ == "__main__":
    main()
