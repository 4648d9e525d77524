"""DICOM series built from a volume, as scanners write them."""

import copy

import numpy as np
import pydicom
from pydicom.dataset import FileMetaDataset
from pydicom.uid import (
    PYDICOM_IMPLEMENTATION_UID,
    EnhancedMRImageStorage,
    ExplicitVRLittleEndian,
    MRImageStorage,
    generate_uid,
)

from crfi_monai.io.dicom.derived import create_dataset
from crfi_monai.io.dicom.series import find_series
from crfi_monai.io.volume import LPS_TO_RAS


def create_slices(volume, **tags):
    """Return one classic MR image for each slice of `volume`. A tag set to None is omitted."""
    affine, spacing = LPS_TO_RAS @ volume.affine, volume.spacing
    common = {
        "SpecificCharacterSet": "ISO_IR 100",
        "SOPClassUID": MRImageStorage,
        "PatientName": "Müller^Testname",
        "PatientID": "P1",
        "StudyDate": "20240105",
        "StudyTime": "101500",
        "Modality": "MR",
        "SeriesNumber": 5,
        "SeriesInstanceUID": generate_uid(),
        "SeriesDescription": "t2_tse_tra",
        "ImageType": ["ORIGINAL", "PRIMARY", "M"],
        "ScanningSequence": "SE",
        "EchoTime": 104,
        "RepetitionTime": 5000,
        "SliceThickness": round(spacing[2], 4),
        "PixelSpacing": spacing[1::-1].round(6).tolist(),
        "ImageOrientationPatient": (affine[:3, :2] / spacing[:2]).T.flatten().round(8).tolist(),
        "Rows": volume.array.shape[1],
        "Columns": volume.array.shape[0],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 0,
    } | tags
    study_uid = generate_uid(entropy_srcs=[str(common["PatientID"]), str(common["StudyDate"])])
    common = {"StudyInstanceUID": study_uid, "FrameOfReferenceUID": study_uid[:-1] + "1"} | common
    images = []
    for index in range(volume.array.shape[2]):
        image = create_dataset(**{keyword: value for keyword, value in common.items() if value is not None})
        image.SOPInstanceUID, image.InstanceNumber = generate_uid(), index + 1
        image.ImagePositionPatient = (affine @ [0, 0, index, 1])[:3].round(5).tolist()
        image.add_new("PixelData", "OW", volume.array[..., index].T.astype("<u2").tobytes())
        images.append(image)
    return images


def create_enhanced_image(images):
    """Return the classic `images` as one enhanced multi-frame image."""
    enhanced = copy.deepcopy(images[0])
    enhanced.SOPClassUID, enhanced.NumberOfFrames = EnhancedMRImageStorage, len(images)
    enhanced.SharedFunctionalGroupsSequence = [
        create_dataset(
            PlaneOrientationSequence=[create_dataset(ImageOrientationPatient=enhanced.ImageOrientationPatient)],
            PixelMeasuresSequence=[
                create_dataset(PixelSpacing=enhanced.PixelSpacing, SliceThickness=enhanced.SliceThickness)
            ],
            MRTimingAndRelatedParametersSequence=[create_dataset(RepetitionTime=enhanced.RepetitionTime)],
        )
    ]
    enhanced.PerFrameFunctionalGroupsSequence = [
        create_dataset(
            PlanePositionSequence=[create_dataset(ImagePositionPatient=image.ImagePositionPatient)],
            MREchoSequence=[create_dataset(EffectiveEchoTime=float(image.EchoTime))],
        )
        for image in images
    ]
    for keyword in (
        *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness"),
        *("EchoTime", "RepetitionTime", "ScanningSequence"),
    ):
        delattr(enhanced, keyword)
    enhanced.PixelData = b"".join(image.PixelData for image in images)
    return enhanced


def write_images(images, directory, transfer_syntax=ExplicitVRLittleEndian):
    """Write `images` under names without meaning or extension, and return their paths."""
    directory.mkdir(parents=True, exist_ok=True)
    paths = []
    for image in images:
        image.preamble, image.file_meta = bytes(128), FileMetaDataset()
        image.file_meta.FileMetaInformationGroupLength = 0
        image.file_meta.FileMetaInformationVersion = b"\0\1"
        image.file_meta.MediaStorageSOPClassUID = image.SOPClassUID
        image.file_meta.MediaStorageSOPInstanceUID = image.SOPInstanceUID
        image.file_meta.TransferSyntaxUID = transfer_syntax
        image.file_meta.ImplementationClassUID = PYDICOM_IMPLEMENTATION_UID
        paths.append(directory / f"{int(image.SOPInstanceUID[-10:]) % 16**8:08X}")
        pydicom.dcmwrite(paths[-1], image)
    return paths


def write_series(volume, directory, **tags):
    """Write `volume` as a classic series with the given `tags`, and return the paths in slice order."""
    return write_images(create_slices(volume, **tags), directory)


def find_series_in(directory):
    """Return the series of all files below `directory`."""
    return find_series(sorted(path for path in directory.rglob("*") if path.is_file()))


def permute_affine_axes(volume, plane):
    """Return the voxels of `volume` with an affine that makes its slices `sagittal` or `coronal`."""
    rows = {"sagittal": [2, 0, 1, 3], "coronal": [0, 2, 1, 3]}[plane]
    return type(volume)(volume.array, np.ascontiguousarray(volume.affine[rows]))
