import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ccr_ray.data.detect import read_manifest
from ccr_ray.inputs.sources import ManifestImages
from tests import layouts


def test_threads_open_images_from_several_archives_at_once(tmp_path):
    manifest = read_manifest(layouts.webdataset(tmp_path))
    images = ManifestImages(manifest)
    expected = [images.open(position).tobytes() for position in range(len(manifest))]
    images = pickle.loads(pickle.dumps(images))
    positions = np.random.default_rng(0).integers(len(manifest), size=400)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = [image and image.tobytes() for image in pool.map(images.open, positions)]
    finally:
        sys.setswitchinterval(interval)
    assert found == [expected[position] for position in positions]
