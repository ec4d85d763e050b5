"""The header and the variable-length records of a LAS file that we write."""

import copy
from typing import Any

import numpy as np

from ._colors import color_names
from ._output import Output

_PROJECTION, _WKT, _GEO_KEYS, _GEOTIFF = "LASF_Projection", 2112, 34735, (34735, 34736, 34737)
_EXTRA_BYTES, _WAVEFORMS = ("LASF_Spec", 4), ("LASF_Spec", 65535)
# These describe where the source's bytes lay: its compression and its spatial indices.
_LAYOUT_USERS = ("laszip encoded", "copc", "entwine")
_LAX_INDEX = ("LAStools", 30)
# The least minor version that has each point format.
_LEAST_MINOR = (1, 1, 2, 2, 3, 3, 4, 4, 4, 4, 4)
_WITH_COLORS = {0: 2, 1: 3, 4: 5, 6: 7, 9: 10}
_SECONDS_A_WEEK = 604800
_KEPT = ("file_source_id", "uuid", "system_identifier", "global_encoding", "gps_time_offset")
# GeoTIFF's keys for the kind of system, and for systems and their units.
_MODEL, _GEOGRAPHIC, _PROJECTED, _UNIT, _VERTICAL, _VERTICAL_UNIT = (
    1024,
    2048,
    3072,
    3076,
    4096,
    4099,
)


def _point_format(output: Output) -> int:
    source, fields = output.las_header, output.fields
    old = 6 if source is None else int(source.point_format.id)
    has_colors = color_names(fields)[0] in fields
    if color_names(fields)[0] in output.required:
        old = _WITH_COLORS.get(old, old)
    # The formats before 6 have five bits for the class.
    if source is not None and (old >= 6 or np.all(fields.get("classification", 0) < 32)):
        return old
    if old in (4, 5):  # with waveforms
        return old + 5
    return 8 if "nir" in fields else 7 if has_colors else 6


def _wkt_of(directory: Any) -> str:
    """The coordinate system that GeoTIFF keys name by its EPSG codes."""
    try:
        import pyproj
    except ImportError:
        raise LookupError("converting it needs pyproj: pip install pyproj") from None
    keys = {key.id: key.value_offset for key in getattr(directory, "geo_keys", ())}
    is_projected = keys.get(_MODEL) == 1 or keys.get(_PROJECTED)
    parts = [(_PROJECTED, _UNIT) if is_projected else (_GEOGRAPHIC, None)]
    parts += [(_VERTICAL, _VERTICAL_UNIT)] if keys.get(_VERTICAL) else []
    try:
        systems = [pyproj.CRS.from_epsg(keys.get(code, 0)) for code, _ in parts]
        for system, (_, unit) in zip(systems, parts, strict=True):
            if keys.get(unit) and system.axis_info[0].unit_code != str(keys[unit]):
                raise LookupError(f"its keys give {system.name} another unit than EPSG does")
        if len(systems) == 2:
            systems = [pyproj.crs.CompoundCRS(" + ".join(s.name for s in systems), systems)]
        return str(systems[0].to_wkt("WKT1_GDAL"))
    except pyproj.exceptions.CRSError:
        raise LookupError("its keys name no EPSG system") from None


def _use_wkt(laspy: Any, header: Any, output: Output) -> None:
    """The point formats from 6 on allow no GeoTIFF keys in the place of WKT."""
    header.global_encoding.wkt = True
    found = {r.record_id: r for r in [*header.vlrs, *header.evlrs] if r.user_id == _PROJECTION}
    if _WKT in found or _GEO_KEYS not in found:
        return
    for kept in header.vlrs, header.evlrs:
        kept[:] = [r for r in kept if r.user_id != _PROJECTION or r.record_id not in _GEOTIFF]
    try:
        header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(_wkt_of(found[_GEO_KEYS])))
    except LookupError as reason:
        output.losses.append(
            f"the coordinate system is left out: point format {header.point_format.id} needs WKT "
            f"in the place of GeoTIFF keys, and {reason}."
        )


def _copy_records(header: Any, source: Any, output: Output) -> None:
    for kept, given in (header.vlrs, source.vlrs), (header.evlrs, source.evlrs or ()):
        kept.extend(
            record
            for record in given
            if record.user_id not in _LAYOUT_USERS
            and (record.user_id, record.record_id) not in (_EXTRA_BYTES, _WAVEFORMS, _LAX_INDEX)
        )
    if header.global_encoding.waveform_data_packets_internal:
        header.global_encoding.waveform_data_packets_internal = False
        output.losses.append("the waveform data packets are left out.")


def _place_grid(header: Any, output: Output) -> None:
    """Coordinates are int32 steps from an offset. Keep the source's grid if the points fit it."""
    source, points = output.las_header, output.points
    if source is not None and np.all(source.scales > 0):
        with np.errstate(over="ignore"):
            steps = np.rint((points - source.offsets) / source.scales)
        if np.all((steps >= -(2**31)) & (steps < 2**31)):
            header.scales, header.offsets = source.scales.copy(), source.offsets.copy()
            return
    if not len(points):
        return
    header.offsets = np.round(points.min(axis=0) / 2 + points.max(axis=0) / 2)
    centered = points - header.offsets
    header.scales = 10.0 ** np.ceil(np.log10(abs(centered).max(axis=0).clip(min=1) / 2e9))
    moved = abs(np.rint(centered / header.scales) * header.scales - centered).max()
    # Half a millimetre is below any survey's precision; a millionth, below any object's.
    if moved > min(5e-4, 1e-6 * (np.ptp(centered, axis=0).max() or np.inf)):
        output.losses.append(f"coordinates are rounded by up to {moved:.1g}, to fit 32 bits.")


def header_for(laspy: Any, output: Output) -> Any:
    source, point_format = output.las_header, _point_format(output)
    minor = max(_LEAST_MINOR[point_format], 0 if source is None else min(source.version.minor, 4))
    if source is not None and source.version.minor == 5 and point_format >= 6:
        minor = 5
    header = laspy.LasHeader(version=f"1.{minor}", point_format=point_format)
    header.generating_software, header.evlrs = "mlx-lattice", laspy.vlrs.vlrlist.VLRList()
    times = output.fields.get("gps_time", np.zeros(0))
    if source is not None:
        vars(header).update({k: copy.copy(v) for k, v in vars(source).items() if k in _KEPT})
        _copy_records(header, source, output)
    elif np.any((times < 0) | (times > _SECONDS_A_WEEK)):  # so they are no times of the week
        header.global_encoding.gps_time_type = laspy.header.GpsTimeType.STANDARD
    if "return_number" not in output.fields and minor >= 3:
        header.global_encoding.synthetic_return_numbers = True
    if point_format >= 6:
        _use_wkt(laspy, header, output)
    _place_grid(header, output)
    return header
