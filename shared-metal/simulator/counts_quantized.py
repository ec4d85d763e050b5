"""What a convolution with packed weights asks of the GPU."""

import census

# isort: split
import mlx.core as mx
import numpy as np

from mlx_lattice import SparseTensor, nn

SIDE, CHANNELS = 8, 256


def table() -> census.Table:
    census.skip_first_use_checks()
    with mx.stream(mx.cpu):
        coords = np.argwhere(np.ones((1, SIDE, SIDE, SIDE)))
        x = SparseTensor(coords, mx.zeros((len(coords), CHANNELS)))
        layer = nn.QuantizedSubmConv3d(CHANNELS, CHANNELS)
        mx.eval(x, layer.parameters())

    def convolve(feats: mx.array) -> mx.array:
        return layer(x.replace(feats=feats)).feats

    # One channel is enough to build the kernel map and its plans.
    narrow, column = nn.QuantizedSubmConv3d(1, 1), x.feats[:, :1]
    mx.eval(mx.vjp(lambda feats: narrow(x.replace(feats=feats)).feats, [column], [column]))
    with census.Census() as forward:
        forward.count_without_running(convolve(x.feats))
    with census.Census() as backward:
        backward.count_without_running(mx.vjp(convolve, [x.feats], [x.feats]))
    primitives = [p for each in backward.evaluations for p in each.primitives.values()]
    largest = max(p.size for p in primitives)
    rows = [
        ("Blocking evaluations, with the result's own", backward.waits().total(), 1),
        ("Primitives launched, forward", forward.launches().total(), 1),
        ("Primitives launched, with the features' gradient", backward.launches().total(), 2),
        ("Primitives on the CPU", sum(not p.on_gpu for p in primitives), 0),
        ("Largest array over the packed weight", largest / layer.weight.size, 1),
    ]
    return census.Table("A quantized convolution", [census.Count(*row) for row in rows])
