"""Train a U-Net to classify the points of LiDAR scans.

    python segment_lidar.py                                  # a generated town
    python segment_lidar.py a.laz b.laz --test c.laz         # your own scans
    mlx.launch -n 2 -- python segment_lidar.py ...           # data-parallel

It needs tqdm and matplotlib, and laspy and lazrs for LAS and LAZ.
"""

import argparse
import io
import json
import re
import sys
import time
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import mlx.core as mx
import mlx.nn
import mlx.optimizers as optim
import numpy as np
from mlx.utils import tree_flatten, tree_unflatten

import mlx_lattice as ml
from mlx_lattice import ops
from mlx_lattice.io import PointCloud
from mlx_sparse_kernels import files

Classes = dict[str, list[int]]

LAS_CLASSES = {"ground": [2], "vegetation": [3, 4, 5], "building": [6]}
OPTIONAL_FEATURES = ("intensity", "return_number", "number_of_returns")
LINEAR_UNIT_KEY, FEET_CODES = 3076, (9002, 9003)  # of GeoTIFF
FEET_IN_WKT = re.compile(r"UNIT\[[^,]*, *0?\.3048")
# A checkpoint continues only under the settings that made it.
SETTINGS = ("voxel", "widths", "crop", "batch", "rate", "seed")


@dataclass
class Scan:
    name: str
    cloud: PointCloud
    points: np.ndarray  # near the origin, where float32 is precise
    feats: np.ndarray
    labels: np.ndarray  # the index of each point's class, or -1


def generated_town(seed: int, side: float = 40, count: int = 20_000) -> PointCloud:
    """Rolling ground, houses and trees, seen from the air."""
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, side, (count, 2))
    ground = np.sin(xy[:, 0] / 9 + seed) + 0.04 * xy[:, 1]
    height, classes = rng.normal(0, 0.03, count), np.full(count, 2)
    for centre in rng.uniform(0, side, (12, 2)):
        radius = rng.uniform(1.5, 3.5)
        inside = 1 - np.sum((xy - centre) ** 2, axis=1) / radius**2
        hit = (inside > 0) & (rng.random(count) < 0.8)
        depth = np.sqrt(inside[hit]) * rng.uniform(-0.6, 1, hit.sum())
        height[hit], classes[hit] = radius * (2 + depth), 5
    for centre in rng.uniform(0, side, (5, 2)):
        offset = abs(xy - centre)
        hit = np.all(offset < rng.uniform(3, 6, 2), axis=1)
        height[hit], classes[hit] = rng.uniform(5, 9) - 0.4 * offset[hit, 0], 6
    return PointCloud(np.c_[xy, ground + height], {"classification": classes.astype(np.uint8)})


def codes_of(cloud: PointCloud) -> np.ndarray | None:
    return cloud.fields.get("classification", cloud.fields.get("label"))


def default_classes(clouds: list[PointCloud]) -> Classes:
    if all(np.isin(cloud.fields.get("classification", []), [2, 6]).any() for cloud in clouds):
        return LAS_CLASSES
    codes = np.unique(np.concatenate([codes_of(cloud) for cloud in clouds]))
    return {str(int(code)): [int(code)] for code in codes if code > 0}


def height_above_lowest(points: np.ndarray, cell: float) -> np.ndarray:
    """Above the lowest point of the surrounding three by three columns."""
    u, v = ((points[:, :2] - points[:, :2].min(axis=0)) // cell).astype(np.int64).T
    width = v.max() + 2
    columns, column_of = np.unique(u * width + v, return_inverse=True)
    lowest = np.full(len(columns), np.inf)
    np.minimum.at(lowest, column_of, points[:, 2])
    around = lowest
    for step in (du * width + dv for du in (-1, 0, 1) for dv in (-1, 0, 1)):
        found = np.searchsorted(columns, columns + step).clip(max=len(columns) - 1)
        around = np.where(
            columns[found] == columns + step, np.minimum(around, lowest[found]), around
        )
    return points[:, 2] - around[column_of]


def surface_shape(points: np.ndarray, cell: float) -> list[np.ndarray]:
    """How rough and how level the points of each cube are: roofs are smooth and crowns are not."""
    cubes = ops.sparse_quantize(points, cell)
    cube_of, within = np.array(cubes.inverse_rows), points / cell % 1
    products = np.c_[within, (within[:, :, None] * within[:, None]).reshape(-1, 9)]
    means = np.array(ops.voxelize_with_quantization(cubes, products).feats)
    covariance = means[:, 3:].reshape(-1, 3, 3) - means[:, :3, None] * means[:, None, :3]
    variances, directions = np.linalg.eigh(covariance)
    roughness = np.log(abs(variances[:, 0]) + 1e-4)
    return [roughness[cube_of], abs(directions[cube_of, 2, 0]), np.log(cubes.counts)[cube_of]]


def prepare(
    name: str, cloud: PointCloud, classes: Classes, fields: list[str], voxel: float
) -> Scan:
    points = cloud.points - np.median(cloud.points, axis=0)
    heights = [height_above_lowest(points, voxel * cells) / voxel for cells in (1, 4, 16)]
    columns = [np.log1p(10 * height) for height in heights]
    columns += surface_shape(points, 2 * voxel)
    columns += [np.nan_to_num(cloud.fields[field].astype(np.float64)) for field in fields]
    labels, codes = np.full(len(cloud), -1), codes_of(cloud)
    for index, members in enumerate(classes.values() if codes is not None else ()):
        labels[np.isin(codes, members)] = index
    return Scan(
        name, cloud, points.astype(np.float32), np.stack(columns, 1, dtype=np.float32), labels
    )


def standardize(scans: list[Scan], training: list[Scan]) -> None:
    feats = np.concatenate([scan.feats for scan in training])
    mean, spread = feats.mean(axis=0, dtype=np.float64), feats.std(axis=0, dtype=np.float64)
    for scan in scans:
        scan.feats = ((scan.feats - mean) / np.where(spread > 0, spread, 1)).astype(np.float32)


def augmented_crop(scans: list[Scan], side: float, rng: np.random.Generator) -> tuple:
    """A square around a random point, turned, mirrored, scaled and shifted off the grid."""
    scan = scans[rng.integers(len(scans))]
    angle = rng.uniform(0, 2 * np.pi)
    cos, sin, mirror = np.cos(angle), np.sin(angle), rng.choice([-1, 1])
    turn = np.array([[cos * mirror, sin, 0], [-sin * mirror, cos, 0], [0, 0, 1]])
    centred = scan.points - scan.points[rng.integers(len(scan.points))]
    points = centred @ (turn * rng.uniform(0.9, 1.1)).astype(np.float32)
    inside = np.flatnonzero(np.maximum(abs(points[:, 0]), abs(points[:, 1])) < side / 2)
    shift = rng.uniform(0, side, 3).astype(np.float32)
    return points[inside] + shift, scan.feats[inside], scan.labels[inside]


def point_transformer(features: int, widths: list[int]) -> ml.models.PointTransformerV3:
    heads = [width // 16 if width % 16 == 0 else 1 for width in widths]
    sizes = {"depths": [1] * len(widths), "channels": widths, "num_head": heads}
    sizes["patch_size"] = [128] * len(widths)
    model = ml.models.PointTransformerV3(
        features,
        order=["z", "z-trans", "hilbert", "hilbert-trans"],
        stride=[2] * (len(widths) - 1),
        drop_path=0.1,
        norm=ml.nn.SyncBatchNorm,
        **{f"enc_{name}": values for name, values in sizes.items()},
        **{f"dec_{name}": values[:-1] for name, values in sizes.items()},
        enc_mode=len(widths) == 1,
    )
    for layer in model.modules():
        if isinstance(layer, ml.nn.BatchNorm):
            layer.momentum = 0.1  # the original's 0.01 needs thousands of steps
    return model


class Segmenter(mlx.nn.Module):
    """A U-Net on voxels, and a small head on points, since a voxel can hold grass and ground."""

    def __init__(
        self, features: int, classes: int, widths: list[int], voxel: float, model: str = "minkunet"
    ) -> None:
        super().__init__()
        self.voxel = voxel
        if model == "ptv3":
            self.unet = point_transformer(features, widths)
        else:
            self.unet = ml.models.MinkUNet(
                features,
                widths[0],
                stem_width=widths[0],
                widths=widths[1:] + widths[-2::-1],
                depths=1,
                norm=ml.nn.SyncBatchNorm,
            )
        self.own = ml.nn.Linear(features, widths[0])
        self.head = ml.nn.Linear(widths[0], classes)

    def __call__(
        self, points: np.ndarray, feats: np.ndarray, batch: np.ndarray | None = None
    ) -> mx.array:
        if isinstance(self.unet, ml.models.PointTransformerV3):
            # Its curves start at zero. Moving by whole cells keeps the points' places in them.
            cell = self.voxel * 2 ** len(self.unet.stride)
            points = points - (points.min(axis=0) // cell - 1) * cell
        voxels = self.unet(ops.voxelize(points, feats, self.voxel, batch_indices=batch))
        context = ops.devoxelize(
            points, voxels, self.voxel, batch_indices=batch, interpolation="nearest"
        )
        return self.head(mx.maximum(context + self.own(mx.array(feats)), 0))


def loss_and_gradients(model: Segmenter, crops: list[tuple]) -> tuple[mx.array, dict]:
    """Of the cross entropy over the labelled points of all ranks."""
    points, feats, labels = map(np.concatenate, zip(*crops, strict=True))
    batch = np.repeat(np.arange(len(crops)), [len(crop[0]) for crop in crops])
    ranks, labelled = mx.distributed.init().size(), mx.array(labels >= 0)
    weights = labelled * (ranks / max(1, mx.distributed.all_sum(labelled.sum()).item()))

    def own_loss() -> mx.array:
        logits = model(points, feats, batch)
        return mlx.nn.losses.cross_entropy(logits, mx.array(labels.clip(0)), weights).sum()

    loss, gradients = mlx.nn.value_and_grad(model, own_loss)()
    gradients = mlx.nn.average_gradients(gradients)
    mx.eval(loss, gradients)
    return mx.distributed.all_sum(loss) / ranks, gradients


def save_checkpoint(
    path: Path, model: Segmenter, optimizer: optim.Optimizer, settings: str
) -> None:
    state = dict(tree_flatten({"model": model.parameters(), "optimizer": optimizer.state}))
    contents = io.BytesIO()
    mx.save_safetensors(contents, state, {"settings": settings})
    with files.replacing(path) as file:
        file.write(contents.getbuffer())


def load_checkpoint(
    path: Path, model: Segmenter, optimizer: optim.Optimizer, settings: str
) -> None:
    try:
        arrays, metadata = mx.load(str(path), return_metadata=True)
        mx.eval(arrays)
    except RuntimeError as error:
        raise ValueError(f"{path} cannot be read: {error}") from error
    if metadata.get("settings") != settings:
        raise ValueError(f"{path} was trained with {metadata.get('settings')}, not {settings}.")
    state = tree_unflatten(list(arrays.items()))
    model.update(state["model"])
    optimizer.state = state["optimizer"]


def train(
    model: Segmenter,
    scans: list[Scan],
    settings: str,
    args: argparse.Namespace,
) -> None:
    world = mx.distributed.init()
    rank, ranks = world.rank(), world.size()
    warm = max(1, args.steps // 20)
    schedule = optim.join_schedules(
        [
            optim.linear_schedule(args.rate / 10, args.rate, warm),
            optim.cosine_decay(args.rate, max(1, args.steps - warm)),
        ],
        [warm],
    )
    optimizer = optim.AdamW(schedule)
    checkpoint = args.out / "checkpoint.safetensors"
    if args.resume and checkpoint.exists():
        load_checkpoint(checkpoint, model, optimizer, settings)
    first = optimizer.step.item()
    if len(set(mx.distributed.all_gather(mx.array([first])).tolist())) > 1:
        raise ValueError(f"every machine needs the same {checkpoint} to resume from.")
    if rank == 0 and args.resume:
        print(f"Resuming after step {first}" if first else f"No {checkpoint} yet: starting afresh")

    last = min(args.steps, args.stop_after or args.steps)
    tqdm = files.import_extra("tqdm", "segment_lidar").tqdm
    progress = tqdm(range(first, last), "Training", last, initial=first, disable=rank > 0)
    for step in progress:
        # A crop depends on its step and place alone, so resuming or adding ranks changes nothing.
        crops = [
            augmented_crop(
                scans, args.crop * args.voxel, np.random.default_rng([args.seed, step, i])
            )
            for i in range(rank, args.batch, ranks)
        ]
        mx.random.seed(int(np.random.default_rng([args.seed, step, rank]).integers(2**32)))
        loss, gradients = loss_and_gradients(model, crops)
        optimizer.update(model, gradients)
        mx.eval(model.parameters(), optimizer.state)
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
        if rank == 0 and ((step + 1) % args.checkpoint_every == 0 or step + 1 == last):
            save_checkpoint(checkpoint, model, optimizer, settings)


def predict(model: Segmenter, scan: Scan) -> np.ndarray:
    """Each point's class, by a vote of four shifted grids."""
    shifts = np.arange(4, dtype=np.float32) * model.voxel * 1.25
    votes = (np.array(mx.softmax(model(scan.points + s, scan.feats), axis=1)) for s in shifts)
    return np.argmax(sum(votes), axis=1)


def metres_per_unit(cloud: PointCloud) -> float:
    """Scans are in metres, unless the coordinate system in a LAS header is in feet."""
    header = cloud.las_header
    for record in [*header.vlrs, *(header.evlrs or ())] if header else ():
        keys = {key.id: key.value_offset for key in getattr(record, "geo_keys", ())}
        horizontal = getattr(record, "string", "").partition("VERT")[0]
        if keys.get(LINEAR_UNIT_KEY) in FEET_CODES or FEET_IN_WKT.search(horizontal):
            return 0.3048
    return 1.0


def save_picture(
    path: Path, scan: Scan, predicted: np.ndarray, classes: Classes, voxel: float
) -> None:
    from matplotlib import colormaps, colors, figure, patches

    natural = ["#c8a165", "#2e8b57", "#b22222"]
    many = colormaps["tab20" if len(classes) <= 20 else "turbo"](np.linspace(0, 1, len(classes)))
    palette = ["#bbbbbb", *(natural if list(classes) == list(LAS_CLASSES) else many)]
    style = {"cmap": colors.ListedColormap(palette), "vmin": -1.5, "vmax": len(classes) - 0.5}
    cells = ops.sparse_quantize(scan.points - scan.points.min(axis=0), voxel)
    x = ops.voxelize_with_quantization(cells, scan.feats)
    one_point_each = np.unique(np.array(cells.inverse_rows), return_index=True)[1]
    picture = figure.Figure((12, 5.8), layout="constrained")
    panels = {"Truth": scan.labels, "Prediction": predicted}
    for ax, (title, labels) in zip(picture.subplots(1, 2), panels.items(), strict=True):
        ml.plot(x, labels[one_point_each], view="xy", ax=ax, colorbar=False, **style)
        image = ax.images[0]  # whose extent is in voxels
        image.set_extent(np.array(image.get_extent()) * voxel * metres_per_unit(scan.cloud))
        ax.set(title=title, xlabel="x (m)", ylabel="y (m)")
    keys = [patches.Patch(color=colour) for colour in palette]
    picture.legend(keys, ["not scored", *classes], loc="outside right center")
    picture.suptitle(scan.name)
    with files.replacing(path) as file:
        picture.savefig(file, format="png", dpi=110)


def labelled_copy(scan: Scan, folder: Path) -> Path:
    return folder / f"{scan.name}_labelled{'.ply' if scan.cloud.las_header is None else '.laz'}"


def output_codes(classes: Classes) -> np.ndarray:
    return np.array([members[-1] for members in classes.values()])


def class_ious(confusion: np.ndarray) -> np.ndarray:
    """The IoU of each class, or NaN if no point is truly in it."""
    hits, truths = confusion.diagonal(), confusion.sum(axis=1)
    return np.where(truths > 0, hits / np.maximum(truths + confusion.sum(axis=0) - hits, 1), np.nan)


def scan_scores(confusion: np.ndarray, classes: Classes) -> str:
    if not confusion.any():
        return "no labelled points"
    ious = class_ious(confusion)
    found = [f"{name} {iou:.3f}" for name, iou in zip(classes, ious, strict=True) if iou >= 0]
    return f"{', '.join(found)}; mean {np.nanmean(ious):.3f}"


def quantized_scores(model: Segmenter, scans: list[Scan], classes: Classes, bits: int) -> str:
    small = deepcopy(model)
    mlx.nn.quantize(small, bits=bits)
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    for scan in scans:
        scored = scan.labels >= 0
        np.add.at(confusion, (scan.labels[scored], predict(small, scan)[scored]), 1)
    size = sum(array.nbytes for _, array in tree_flatten(small.parameters()))
    return f"in {size / 1e6:.2f} MB: {scan_scores(confusion, classes)}"


def report(model: Segmenter, scans: list[Scan], classes: Classes, args: argparse.Namespace) -> None:
    model.eval()
    confusions = np.zeros((len(scans), len(classes), len(classes)), np.int64)
    for scan, confusion in zip(scans, confusions, strict=True):
        predicted, scored = predict(model, scan), scan.labels >= 0
        np.add.at(confusion, (scan.labels[scored], predicted[scored]), 1)
        copy, picture = labelled_copy(scan, args.out), args.out / f"{scan.name}.png"
        ml.io.write_points(copy, scan.cloud, labels=output_codes(classes)[predicted])
        save_picture(picture, scan, predicted, classes, args.voxel)
        print(f"Wrote {copy} and {picture}")
        print(f"IoU of {scan.name}: {scan_scores(confusion, classes)}")
    print("Pooled over all held-out points:")
    pooled = confusions.sum(axis=0)
    for name, iou, points in zip(classes, class_ious(pooled), pooled.sum(axis=1), strict=True):
        print(f"IoU {name}: {iou:.3f} ({points:,} points)" if points else f"IoU {name}: no points")
    if pooled.any():
        print(f"Mean IoU: {np.nanmean(class_ious(pooled)):.3f}")
    for bits in args.quantize:
        print(f"At {bits} bits, {quantized_scores(model, scans, classes, bits)}")


def read_scans(args: argparse.Namespace) -> tuple[list[Scan], list[Scan], Classes, list[str]]:
    paths = [*args.scans, *args.test]
    names = [path.stem for path in paths] or [f"town_{seed}" for seed in range(4)]
    clouds = [ml.io.read_points(path) for path in paths] or [generated_town(s) for s in range(4)]
    split = len(args.scans) if args.test else len(clouds) - 1
    if not split:
        raise ValueError("name at least one scan to train on and one to hold out.")
    for index, (path, cloud) in enumerate(zip(paths, clouds, strict=False)):
        if not len(cloud):
            raise ValueError(f"{path} has no points.")
        if index < split and codes_of(cloud) is None:
            raise ValueError(f"{path} has no field called classification or label to train on.")
        if index >= split and any(path.samefile(other) for other in paths[:split]):
            raise ValueError(f"{path} cannot be both trained on and held out.")
    if len(set(names[split:])) < len(names[split:]):  # SemanticKITTI's sequences reuse names
        names = [f"{index - split}_{name}" for index, name in enumerate(names)]
    classes = dict(args.classes) if args.classes else default_classes(clouds[:split])
    fields = [f for f in OPTIONAL_FEATURES if all(f in cloud.fields for cloud in clouds)]
    scans = [
        prepare(*pair, classes, fields, args.voxel) for pair in zip(names, clouds, strict=True)
    ]
    if not any((scan.labels >= 0).any() for scan in scans[:split]):
        raise ValueError(f"no training point is in any of the classes {classes}. See --classes.")
    standardize(scans, scans[:split])
    return scans[:split], scans[split:], classes, fields


def named_codes(text: str) -> tuple[str, list[int]]:
    name, codes = text.split("=")
    return name, [int(code) for code in codes.split(",")]


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("scans", nargs="*", type=Path, help="labelled scans; without --test the last is held out")
    add("--test", nargs="+", type=Path, default=[], help="held-out scans")
    add("--classes", nargs="+", type=named_codes, metavar="NAME=CODE,CODE", help=(
        "by default ground, vegetation and building for LAS classes, and otherwise every label "
        "above 0. A prediction is written as its class's last code"
    ))  # fmt: skip
    add("--out", type=Path, default=Path("segmentation"), help="folder for results (%(default)s)")
    add("--steps", type=int, help="by default 300, or 40 for the generated town")
    add("--stop-after", type=int, metavar="STEP", help="end early, to go on with --resume")
    add("--resume", action="store_true", help="go on from the checkpoint in --out")
    add("--checkpoint-every", type=int, default=25, metavar="STEPS")
    add("--voxel", type=float, default=0.5, help="width, in the scans' unit (%(default)s)")
    add("--crop", type=int, default=40, help="side of a training crop, in voxels (%(default)s)")
    add("--batch", type=int, default=6, help="crops in a step, over all ranks (%(default)s)")
    add("--model", choices=["minkunet", "ptv3"], default="minkunet", help="network (%(default)s)")
    add("--widths", nargs="+", type=int, default=[16, 32, 48, 64], help="channels of each level")
    add("--rate", type=float, default=0.01, help="highest learning rate (%(default)s)")
    add("--quantize", nargs="+", type=int, choices=[4, 8], default=[], metavar="BITS", help=(
        "also score the network with its weights in 4 or 8 bits"
    ))  # fmt: skip
    add("--seed", type=int, default=0)
    return parser


def run(args: argparse.Namespace) -> None:
    started, world = time.perf_counter(), mx.distributed.init()
    if args.steps is None:
        args.steps = 300 if args.scans else 40
    if min(args.steps, args.checkpoint_every, args.voxel, args.crop, args.rate) <= 0:
        raise ValueError(
            "--steps, --checkpoint-every, --voxel, --crop and --rate must be positive."
        )
    if args.batch < world.size():
        raise ValueError(f"--batch must be at least the number of ranks, {world.size()}.")
    for module in "tqdm", "matplotlib":  # now, not after the training
        files.import_extra(module, "segment_lidar")
    training, held_out, classes, fields = read_scans(args)
    args.out.mkdir(parents=True, exist_ok=True)
    for scan in held_out:  # on every rank, so that all stop together
        ml.io.check_writable(
            labelled_copy(scan, args.out), scan.cloud, labels=output_codes(classes)
        )

    mx.random.seed(args.seed)  # the same start on every rank
    model = Segmenter(training[0].feats.shape[1], len(classes), args.widths, args.voxel, args.model)
    settings = {name: getattr(args, name) for name in SETTINGS}
    if args.model != "minkunet":  # so that checkpoints which name no model still resume
        settings["model"] = args.model
    train(
        model, training, json.dumps([settings, classes, fields, [s.name for s in training]]), args
    )
    if world.rank() == 0:
        report(model, held_out, classes, args)
        print(f"Took {time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    try:
        run(build_parser().parse_args())
    except (ValueError, OSError, ImportError) as error:
        sys.exit(f"segment_lidar.py: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted. Go on from the last checkpoint with --resume.")
