"""Something to draw, and reading back what a picture shows."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from matplotlib.colors import to_rgb
from matplotlib.image import imread

MARKUP = ["<b>bold</b>", "</script><script>window.hacked=1</script>", '<a href="x">link</a> &amp; $x^2$', "_under"]
SVG_POINT = re.compile(r'<use [^>]*?x="(?P<x>[-\d.]+)" y="(?P<y>[-\d.]+)" style="fill: (?P<colour>#\w+)')


def coordinates(values, name="c.parquet", **columns):
    axes = {f"umap_{number}": axis for number, axis in enumerate(values.T, 1)}
    pq.write_table(pa.table({"id": [f"<i>r{row}</i>" for row in range(len(values))], **axes, **columns}), name)
    return name


def svg_texts(path):
    return ["".join(node.itertext()) for node in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


def svg_points(path):
    """The places of the points, with y upwards, and their colours. The legend's dots are left out."""
    chart, _, _ = Path(path).read_text().partition('<g id="legend')
    marks = list(SVG_POINT.finditer(chart))
    places = np.array([[float(mark["x"]), -float(mark["y"])] for mark in marks])
    return places, np.array([mark["colour"] for mark in marks])


def pixels_of(path, colour):
    return np.argwhere((np.abs(imread(path)[..., :3] - to_rgb(colour)) < 0.01).all(axis=2))
