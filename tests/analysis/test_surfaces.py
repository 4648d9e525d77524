import io

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from nibabel.affines import apply_affine
from scipy.spatial import KDTree
from scipy.special import expit

from crfi_monai.analysis.isosurface import extract_isosurface
from crfi_monai.analysis.surfaces import Mesh, extract_surface
from crfi_monai.io import Volume, read_volume
from crfi_monai.labels import LabelScheme
from tests.support import reorient_volume

trimesh = pytest.importorskip("trimesh")
SCHEME = LabelScheme()


def load_stl(mesh):
    return trimesh.load(io.BytesIO(mesh.to_stl()), file_type="stl")


@given(arrays(bool, (3, 3, 3)).filter(np.any))
def test_isosurface_is_closed_and_oriented_for_any_input(inside):
    mesh = load_stl(Mesh(*extract_isosurface(np.pad(inside, 1) - 0.5)))
    assert mesh.is_watertight
    assert mesh.is_winding_consistent
    assert mesh.volume > 0


@pytest.mark.parametrize("structure", SCHEME.structures, ids=lambda structure: structure.name)
def test_stl_is_watertight_and_lies_on_the_mask_in_lps(phantom, structure):
    mask = reorient_volume(phantom.labels, [2, 0, 1], [1, -1, 1])
    mesh = load_stl(extract_surface(mask, structure))
    points = apply_affine(mask.affine, np.argwhere(structure.select(mask.array))) * [-1, -1, 1]
    assert mesh.is_watertight
    assert mesh.volume / 1000 == pytest.approx(len(points) * mask.voxel_ml, rel=0.001)
    assert mesh.center_mass == pytest.approx(points.mean(0), abs=0.5)
    assert KDTree(points).query(mesh.vertices[::20])[0].max() < 3


def test_probabilities_locate_the_surface_within_a_voxel():
    spacing, centre = np.array([1.5, 1.5, 4.0]), np.array([24.2, 23.6, 25.1])
    radii = np.linalg.norm(np.moveaxis(np.indices((32, 32, 14)), 0, -1) * spacing - centre, axis=-1)
    mask = Volume((radii < 16).astype(np.uint8), np.diag([*(spacing * [-1, -1, 1]), 1]))
    errors = [
        np.linalg.norm(extract_surface(mask, SCHEME.gland, probability).vertices - centre, axis=1).std()
        for probability in (None, mask.with_array(expit(16 - radii)))
    ]
    assert errors[1] < 0.7 * errors[0] < 0.5


@pytest.mark.parametrize("box", [np.s_[3, 3, 2], np.s_[:, :, :], np.s_[:, 4, :], np.s_[::11, ::11, ::4]])
def test_degenerate_masks_give_closed_surfaces(box):
    mask = Volume(np.zeros((12, 12, 5), np.uint8), np.diag([0.5, 0.5, 3, 1]))
    mask.array[box] = 1
    mesh = load_stl(extract_surface(mask, SCHEME.gland))
    assert mesh.is_watertight
    assert mesh.volume == pytest.approx(mask.array.sum() * 0.75, rel=0.001)


def test_surface_follows_itk_if_qform_and_sform_disagree(tmp_path):
    image = nibabel.Nifti1Image(np.pad(np.ones((5, 5, 5), np.uint8), 2), None)
    image.set_qform(np.diag([2, 2, 3, 1]), code=1)
    image.set_sform(nibabel.affines.from_matvec(np.diag([2, 2, 3]), [12, 0, 0]), code=2)
    nibabel.save(image, tmp_path / "mask.nii")
    mesh = load_stl(extract_surface(read_volume(tmp_path / "mask.nii"), SCHEME.gland))
    assert mesh.center_mass == pytest.approx([-8, -8, 12], abs=0.1)


def test_absent_structure_gives_an_stl_without_triangles(phantom):
    urethra = LabelScheme(("pz", "tz", "urethra")).get_structure("urethra")
    assert extract_surface(phantom.labels, urethra).to_stl()[80:] == bytes(4)
