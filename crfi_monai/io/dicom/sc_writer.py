"""Writing a multi-frame true colour secondary capture. highdicom's class holds only one frame."""

from datetime import datetime
from pathlib import Path

import numpy as np
from pydicom.dataset import FileMetaDataset
from pydicom.tag import Tag
from pydicom.uid import (
    PYDICOM_IMPLEMENTATION_UID,
    ExplicitVRLittleEndian,
    MultiFrameTrueColorSecondaryCaptureImageStorage,
    generate_uid,
)

from crfi_monai import __version__
from crfi_monai.io.atomic import atomic_path
from crfi_monai.io.dicom.derived import (
    PATIENT_AND_STUDY_KEYWORDS,
    SHORT_TEXT_LENGTH,
    SOFTWARE_NAME,
    UTF8_CHARACTER_SET,
    MaskProvenance,
    create_dataset,
    get_derived_series_number,
    read_source_images,
    to_dicom_text,
)
from crfi_monai.io.dicom.detection import PREAMBLE_LENGTH
from crfi_monai.io.dicom.privacy import suppress_warnings
from crfi_monai.io.dicom.series import Series

_SERIES_NUMBER_OFFSET = 40_000


def write_sc(frames: np.ndarray, series: Series, path: Path, provenance: MaskProvenance) -> None:
    """Write a series of one instance.

    Args:
        frames: `uint8` RGB images with shape (frames, rows, columns, 3), displayed as axial slices.
        series: the source images.
        path: the file to write.
        provenance: the model, confidence and flags, for the descriptions.
    """
    images = read_source_images(series)
    instances = {image.SOPInstanceUID: image.SOPClassUID for image in images}
    now = datetime.now()
    with suppress_warnings():
        capture = create_dataset(
            SpecificCharacterSet=UTF8_CHARACTER_SET,
            SOPClassUID=MultiFrameTrueColorSecondaryCaptureImageStorage,
            SOPInstanceUID=generate_uid(),
            SeriesInstanceUID=generate_uid(),
            SeriesNumber=get_derived_series_number(series, _SERIES_NUMBER_OFFSET),
            SeriesDescription=provenance.describe_output("Prostate outline"),
            InstanceNumber=1,
            Modality="OT",
            BodyPartExamined="PROSTATE",
            ConversionType="WSD",
            Manufacturer=SOFTWARE_NAME,
            ManufacturerModelName=SOFTWARE_NAME,
            SoftwareVersions=__version__,
            ContentDate=f"{now:%Y%m%d}",
            ContentTime=f"{now:%H%M%S}",
            ImageType=["DERIVED", "SECONDARY"],
            DerivationDescription=f"{provenance.notice} Made by {provenance.algorithm}.",
            ImageComments=to_dicom_text(provenance.quality, SHORT_TEXT_LENGTH),
            SourceImageSequence=[
                create_dataset(ReferencedSOPClassUID=class_uid, ReferencedSOPInstanceUID=instance_uid)
                for instance_uid, class_uid in instances.items()
            ],
            PatientOrientation=["L", "P"],
            # This attribute is about text that identifies the patient.
            BurnedInAnnotation="NO",
            NumberOfFrames=len(frames),
            Rows=frames.shape[1],
            Columns=frames.shape[2],
            SamplesPerPixel=3,
            PhotometricInterpretation="RGB",
            PlanarConfiguration=0,
            BitsAllocated=8,
            BitsStored=8,
            HighBit=7,
            PixelRepresentation=0,
        )
        if len(frames) > 1:
            capture.FrameIncrementPointer = Tag("PageNumberVector")
            capture.PageNumberVector = list(range(1, len(frames) + 1))
        for keyword in (*PATIENT_AND_STUDY_KEYWORDS, "LossyImageCompression"):
            if keyword in images[0]:
                capture[keyword] = images[0][keyword]
        capture.add_new("PixelData", "OB", frames.tobytes())
        capture.preamble, capture.file_meta = bytes(PREAMBLE_LENGTH), FileMetaDataset()
        capture.file_meta.update(
            create_dataset(
                FileMetaInformationGroupLength=0,
                FileMetaInformationVersion=b"\0\1",
                MediaStorageSOPClassUID=capture.SOPClassUID,
                MediaStorageSOPInstanceUID=capture.SOPInstanceUID,
                TransferSyntaxUID=ExplicitVRLittleEndian,
                ImplementationClassUID=PYDICOM_IMPLEMENTATION_UID,
            )
        )
        with atomic_path(path) as temporary_path:
            capture.save_as(temporary_path)
