"""Readers of DICOM series, and readers and writers of SEG and RTSTRUCT objects.

Messages name a series by patient ID, date and number, never by its directory, which may contain the patient's name.
"""
