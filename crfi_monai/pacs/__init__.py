"""The DICOM node, sending results to a PACS, and retrieving studies from DICOMweb."""
