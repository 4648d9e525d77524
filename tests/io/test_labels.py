import pickle

import nibabel
import numpy as np
import pytest

from crfi_monai.cli.hints import format_error
from crfi_monai.errors import InputError
from crfi_monai.io import read_volume, write_volume
from crfi_monai.io.errors import LabelError, SwappedZonesError, UnknownLabelsError
from crfi_monai.io.labels import parse_region_name, read_labels, resolve_dataset_labels, write_labels
from crfi_monai.io.volume import LPS_TO_RAS
from crfi_monai.labels import LabelScheme

WITH_URETHRA = LabelScheme(("pz", "tz", "urethra"))


@pytest.fixture(scope="module")
def zones(cropped):
    return cropped.labels.array


@pytest.fixture(scope="module")
def three_values(zones):
    """The zones, with 20 voxels of the TZ set to 3."""
    array = zones.copy()
    array[tuple(np.argwhere(array == 2)[:20].T)] = 3
    return array


@pytest.fixture
def write_mask(cropped, tmp_path):
    def write(array, name="label.nii"):
        write_volume(cropped.labels.with_array(array), tmp_path / name)
        return tmp_path / name

    return write


@pytest.fixture
def write_layers(cropped, tmp_path):
    """Write a layered .seg.nrrd as 3D Slicer does. Each segment is (name, layer, value)."""

    def write(layers, segments):
        vectors = [f"({','.join(map(str, column))})" for column in (LPS_TO_RAS @ cropped.labels.affine)[:3].T]
        lines = [
            *("NRRD0004", "type: unsigned char", "dimension: 4", "space: left-posterior-superior"),
            f"sizes: {len(layers)} {' '.join(map(str, layers[0].shape))}",
            f"space directions: none {' '.join(vectors[:3])}",
            *("kinds: list domain domain domain", "encoding: raw", f"space origin: {vectors[3]}"),
        ]
        for index, segment in enumerate(segments):
            fields = zip(("Name", "Layer", "LabelValue"), segment, strict=True)
            lines += [f"Segment{index}_{key}:={value}" for key, value in fields]
        path = tmp_path / "label.seg.nrrd"
        path.write_bytes("\n".join([*lines, "", ""]).encode() + np.stack(layers).astype(np.uint8).tobytes("F"))
        return path

    return write


def remap(array, *values):
    """Return `array` with 1 replaced by the first of `values`, 2 by the second, and so on."""
    return np.array([0, *values], np.uint8)[array]


@pytest.mark.parametrize(
    ("region", "names"),
    [
        ("pz", ["PZ", " pz ", "Peripheral zone of the prostate", "peripheral_zone", "PZ (peripheral zone)", "PZ_L"]),
        ("tz", ["TZ", "Transitional Zone", "central gland", "CG", "Transition zone (TZ)", "Prostate_TZ"]),
        ("gland", ["Prostate", "WholeGland", "prostate gland", "whole_prostate"]),
        (None, ["lesion", "PZ lesion", "Segment_1", "", "PZ TZ"]),
    ],
)
def test_common_spellings_are_recognized(region, names):
    assert [parse_region_name(name) for name in names] == [region] * len(names)


def test_swapped_zones_are_refused_until_mapped(zones, write_mask):
    path = write_mask(remap(zones, 2, 1))
    for options in ({}, {"overrides": "3=background"}, {"scheme": WITH_URETHRA}):
        with pytest.raises(SwappedZonesError, match="look swapped") as caught:
            read_labels(path, **options)
    assert "--labels" not in str(caught.value)
    assert "--labels 1=tz,2=pz" in format_error(pickle.loads(pickle.dumps(caught.value)))
    for options in ({"overrides": "1=tz,2=pz"}, {"names": {"1": "TZ", "2": "PZ"}}):
        assert np.array_equal(read_labels(path, **options).volume.array, zones)


def test_overrides_that_swap_the_zones_are_refused(zones, write_mask):
    with pytest.raises(SwappedZonesError) as caught:
        read_labels(write_mask(zones), overrides="1=tz,2=pz")
    assert caught.value.corrected_names == {1: "pz", 2: "tz"}


def test_nearly_integral_floats_are_read_and_fractions_refused(cropped, zones, write_mask, tmp_path):
    assert np.array_equal(read_labels(write_mask(zones * np.float32(1.00001))).volume.array, zones)
    nibabel.save(nibabel.Nifti1Image(zones.astype(float), cropped.labels.affine, dtype=np.uint8), tmp_path / "8.nii")
    assert 0.003 < np.abs(read_volume(tmp_path / "8.nii").array - zones).max() < 0.005
    assert np.array_equal(read_labels(tmp_path / "8.nii").volume.array, zones)
    with pytest.raises(LabelError, match=r"not a label map: it holds 0\.7, 1\.4"):
        read_labels(write_mask(zones * np.float32(0.7)))


def test_extra_values_are_refused_or_mapped(zones, three_values, write_mask):
    with pytest.raises(UnknownLabelsError, match="value 3 is none of pz, tz") as caught:
        read_labels(write_mask(three_values))
    assert pickle.loads(pickle.dumps(caught.value)).labels == {3: ""}
    assert "--labels 3=tz or 3=background" in format_error(caught.value)
    assert np.array_equal(read_labels(write_mask(three_values), overrides="3=tz").volume.array, zones)
    with pytest.raises(InputError, match="cannot read '3:tz'"):
        read_labels(write_mask(three_values), overrides="3:tz")


@pytest.mark.parametrize("scheme", [LabelScheme(), WITH_URETHRA])
@pytest.mark.parametrize(
    ("values", "overrides"),
    [((1, 1, 1), None), ((255, 255, 255), None), ((1, 1, 1), "3=background"), ((1, 1, 3), "3=background")],
)
def test_binary_mask_is_the_gland(three_values, write_mask, scheme, values, overrides):
    array = remap(three_values, *values)
    labels = read_labels(write_mask(array), scheme, overrides=overrides)
    assert (labels.gland_only, labels.annotated) == (True, ())
    assert np.array_equal(labels.volume.array, 2 * (array == values[0]))


def test_gland_output_is_the_gland_despite_zone_names(zones, write_mask):
    assert read_labels(write_mask(remap(zones, 1, 1), "case_gland.nii.gz"), names={"1": "pz", "2": "tz"}).gland_only


@pytest.mark.parametrize(
    ("values", "names", "annotated"),
    [
        ((0, 2, 2), None, ("tz",)),
        ((1, 0, 0), {"1": "PZ", "2": "TZ"}, ("pz",)),
        ((1, 2, 2), None, ("pz", "tz")),
        ((1, 2, 2), {"1": "PZ", "2": "TZ", "3": "urethra"}, ("pz", "tz", "urethra")),
        ((1, 2, 3), None, ("pz", "tz", "urethra")),
    ],
)
def test_annotated_lists_the_outlined_classes(three_values, write_mask, values, names, annotated):
    labels = read_labels(write_mask(remap(three_values, *values)), WITH_URETHRA, names=names)
    assert (labels.gland_only, labels.annotated) == (False, annotated)
    assert np.array_equal(labels.volume.array, remap(three_values, *values))


@pytest.mark.parametrize(
    ("classes", "names", "overrides", "expected"),
    [
        (("gland",), None, None, (1, 1)),
        (("gland", "urethra"), {"1": "Peripheral zone", "2": "Urethra"}, None, (1, 2)),
        (("cz", "tz"), {"1": "TZ", "2": "CZ"}, None, (2, 1)),
        (("a", "b"), None, None, (1, 2)),
        (("a", "b"), None, "1=b,2=background", (2, 0)),
        (("tz", "pz"), {"1": "PZ", "2": "TZ"}, None, (2, 1)),
        (("pz", "tz"), None, "2=background", (1, 0)),
    ],
)
def test_values_become_classes_by_name(zones, write_mask, classes, names, overrides, expected):
    labels = read_labels(write_mask(zones), LabelScheme(classes), names=names, overrides=overrides)
    assert np.array_equal(labels.volume.array, remap(zones, *expected))
    assert not labels.gland_only


def test_ignored_voxels_are_returned_on_the_requested_grid(phantom, three_values, write_mask):
    names = resolve_dataset_labels({"background": 0, "PZ": 1, "TZ": 2, "ignore": 3})
    labels = read_labels(write_mask(three_values), names=names, grid=phantom.scan)
    assert labels.ignored.sum() == 20
    assert np.array_equal(labels.volume.array, phantom.labels.array * ~labels.ignored)


@pytest.mark.parametrize(
    "dataset_labels",
    [
        {"0": "background", "1": "TZ", "2": "PZ"},
        {"background": 0, "prostate": [1, 2], "pz": [2]},
        {"background": "0", "tz": 1, "whole gland": [1, 2]},
    ],
)
def test_dataset_labels_and_regions_give_the_zones(zones, write_mask, dataset_labels):
    labels = read_labels(write_mask(remap(zones, 2, 1)), names=resolve_dataset_labels(dataset_labels))
    assert np.array_equal(labels.volume.array, zones)
    assert labels.annotated == ("pz", "tz")


def test_one_file_for_each_zone(phantom, zones, write_mask):
    paths = {"pz": write_mask(remap(zones, 255, 0), "pz.nii"), "tz": write_mask(remap(zones, 0, 1), "tz.mha")}
    assert np.array_equal(read_labels(paths).volume.array, zones)
    assert np.array_equal(read_labels(paths, grid=phantom.scan).volume.array, phantom.labels.array)
    with pytest.raises(LabelError, match="Expected a binary mask of tz"):
        read_labels(paths | {"tz": write_mask(zones)})


def test_cropped_layered_slicer_file_is_read_by_name(phantom, zones, write_layers):
    segments = [("Lesion", 0, 1), ("Transition zone", 1, 1), ("Peripheral zone", 1, 5)]
    labels = read_labels(write_layers([zones == 1, remap(zones, 5, 1)], segments), grid=phantom.scan)
    assert np.array_equal(labels.volume.array, phantom.labels.array)


def test_numbers_are_segment_numbers_if_values_repeat(zones, write_layers):
    path = write_layers([zones == 1, zones == 2, zones > 0], [(f"Segment_{layer + 1}", layer, 1) for layer in range(3)])
    for overrides in ("1=pz,2=tz,3=gland", "segment_1=pz,Segment_3=gland"):
        assert np.array_equal(read_labels(path, overrides=overrides).volume.array, zones)
    with pytest.raises(UnknownLabelsError, match=r"1 \(Segment_1\), 2 \(Segment_2\), 3"):
        read_labels(path)


@pytest.mark.parametrize(("first", "second"), [("PZ_R1", "TZ"), ("Segment_1", "TZ"), ("PZ_R1", "Prostate")])
def test_unknown_layer_that_could_be_a_missing_zone_is_refused(zones, write_layers, first, second):
    with pytest.raises(UnknownLabelsError, match=first):
        read_labels(write_layers([zones == 1, zones == 2], [(first, 0, 1), (second, 1, 1)]))


def test_unknown_layer_that_could_be_part_of_a_zone_is_refused(zones, write_layers):
    segments = [("PZ left", 0, 1), ("TZ", 1, 1), ("PZ other side", 2, 1)]
    with pytest.raises(UnknownLabelsError, match="PZ other side"):
        read_labels(write_layers([zones == 1, zones == 2, zones == 1], segments))


def test_one_hot_layers_need_overrides(cropped, zones, tmp_path):
    one_hot = np.eye(3, dtype=np.uint8)[zones]
    nibabel.save(nibabel.Nifti1Image(one_hot, cropped.labels.affine), path := tmp_path / "one_hot.nii")
    with pytest.raises(UnknownLabelsError, match="values 1, 2, 3 are"):
        read_labels(path, names={"1": "PZ", "2": "TZ", "3": "background"})
    assert np.array_equal(read_labels(path, overrides="1=background,2=pz,3=tz").volume.array, zones)


@pytest.mark.parametrize("extension", [".seg.nrrd", ".mha"])
def test_written_segment_names_are_read_back(cropped, three_values, tmp_path, extension):
    path = tmp_path / f"mask{extension}"
    write_labels(cropped.labels.with_array(remap(three_values, 3, 2, 1)), path, LabelScheme(("urethra", "tz", "pz")))
    assert np.array_equal(read_labels(path, WITH_URETHRA).volume.array, three_values)
    assert b"0.3373 0.7059 0.9137" in path.read_bytes()


def test_empty_mask_annotates_nothing(zones, write_mask):
    labels = read_labels(write_mask(np.zeros_like(zones)))
    assert (labels.volume.array.any(), labels.gland_only, labels.annotated) == (False, False, ())


@pytest.mark.parametrize("case", ["020", "021"])
def test_prostate158_is_recognized_by_its_file_name(data, tmp_path, case):
    path = data / "prostate158" / case / "t2_anatomy_reader1.nii.gz"
    assert np.array_equal(read_labels(path).volume.array == 1, read_volume(path).array == 2)
    (tmp_path / "renamed.nii.gz").write_bytes(path.read_bytes())
    with pytest.raises(SwappedZonesError):
        read_labels(tmp_path / "renamed.nii.gz")
