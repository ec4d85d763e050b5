"""Tune a chain of coupled optical rings into a band-pass filter.

The waves in the circuit obey a sparse linear system whose pattern is the wiring and whose values
depend on the wavelength. So a spectrum is one batched solve, and its gradient is one more. Near
a sharp resonance that system is ill-conditioned, so it is solved in double precision.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import matplotlib.pyplot as plt
import mlx.core as mx
import mlx.optimizers as optimizers
import numpy as np
from tqdm import trange

import mlx_sparse as ms

RINGS = 4
CENTRE = 1550.0  # nm
SPACING = 8.0  # nm between a ring's resonances
HALF_WIDTH = 0.5  # nm, of the band to pass
SURVIVAL = 0.999  # of the amplitude, over half a ring

mx.set_default_device(mx.cpu)  # a GPU has no float64
detunings = mx.linspace(-2.5, 2.5, 201, dtype=mx.float64)
passband, stopband = mx.abs(detunings) <= HALF_WIDTH, mx.abs(detunings) >= 2 * HALF_WIDTH

# Coupler c lies between ring c - 1 above it and ring c below it; the first and the last touch a bus
# instead. The unknowns are the waves that leave it: 2c above and 2c + 1 below. Ring r carries wave
# 2r + 1 down to coupler r + 1, and wave 2r + 2 back up to coupler r.
WAVES = 2 * (RINGS + 1)
ring = np.arange(RINGS)
down, up = 2 * ring + 1, 2 * ring + 2
rows = np.concatenate([np.arange(WAVES), up, up + 1, down, down - 1])
columns = np.concatenate([np.arange(WAVES), down, down, up, up])
wiring = ms.coo_array((mx.ones(rows.size), (rows, columns)), shape=(WAVES, WAVES))


def transmission(parameters: dict[str, mx.array], method: str) -> mx.array:
    """The share of the power that reaches the far bus, at each wavelength."""
    # A coupler passes `through` of a wave straight on, and sends i `across` to the other side.
    through, across = mx.cos(parameters["coupling"]), mx.sin(parameters["coupling"])
    angle = np.pi * detunings[:, None] / SPACING + parameters["heater"] / 2

    def values(diagonal: float, part: Callable[[mx.array], mx.array]) -> mx.array:
        """The real part of the matrix for cos, and the imaginary part for sin."""
        straight, crossed = -SURVIVAL * part(angle), -SURVIVAL * part(angle + np.pi / 2)
        links = [straight * through[1:], crossed * across[1:]]
        links += [straight * through[:-1], crossed * across[:-1]]
        return mx.concatenate([mx.full((detunings.size, WAVES), diagonal), *links], axis=1)

    real, imag = ms.linalg.spsolve_complex(
        wiring.with_data(values(1.0, mx.cos)),
        wiring.with_data(values(0.0, mx.sin)),
        mx.pad(through[:1], (0, WAVES - 1)),
        mx.pad(across[:1], (1, WAVES - 2)),
        method=method,
    )
    return mx.square(real[:, -1]) + mx.square(imag[:, -1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--method", choices=["auto", "klu", "lu"], default="auto")
    parser.add_argument("--output", type=Path, default=Path("ring_resonator.png"))
    arguments = parser.parse_args()

    def loss(parameters: dict[str, mx.array]) -> mx.array:
        power = transmission(parameters, arguments.method)
        lost = mx.sum(passband * mx.square(1 - power)) / passband.sum()
        return lost + mx.sum(stopband * power) / stopband.sum()

    # Equal couplers, and rings that fabrication has left out of tune.
    parameters = {
        "coupling": mx.full(RINGS + 1, 0.5, mx.float64),
        "heater": mx.array([0.5, -0.3, 0.6, -0.4], mx.float64),
    }
    try:
        before = transmission(parameters, arguments.method)
    except ImportError as error:
        parser.error(f"{error} Or leave out --method.")
    optimizer = optimizers.Adam(optimizers.cosine_decay(0.02, max(arguments.steps, 1)))
    for _ in (progress := trange(arguments.steps, desc="Tuning")):
        value, gradients = mx.value_and_grad(loss)(parameters)
        parameters = optimizer.apply_gradients(gradients, parameters)
        mx.eval(parameters, value)
        progress.set_postfix(loss=f"{value.item():.2e}", refresh=False)

    after = np.array(transmission(parameters, arguments.method))
    print(f"Least power in the passband: {after[np.array(passband)].min():.1%}")
    print(f"Most power in the stopband: {after[np.array(stopband)].max():.1%}")

    figure, axis = plt.subplots(figsize=(7, 4), layout="constrained")
    axis.axvspan(CENTRE - HALF_WIDTH, CENTRE + HALF_WIDTH, color="0.9", label="Passband")
    for power, label in ((np.array(before), "Before"), (after, "Tuned")):
        axis.plot(CENTRE + np.array(detunings), 10 * np.log10(power), label=label)
    axis.set(xlabel="Wavelength (nm)", ylabel="Transmission (dB)")
    axis.legend()
    figure.savefig(arguments.output, dpi=120)
    print(f"Saved {arguments.output}")


if __name__ == "__main__":
    main()
