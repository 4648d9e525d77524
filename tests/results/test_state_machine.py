"""The store under any sequence of runs, added and changed scans, corrections, PSA tables and kills."""

import itertools
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from crfi_monai.io import read_volume
from crfi_monai.io.labels import write_labels
from crfi_monai.labels import LabelScheme
from crfi_monai.results.digests import compute_scan_digest
from crfi_monai.results.errors import OutdatedResultError
from crfi_monai.results.store import ResultStore
from tests.support.cohort import (
    create_mask,
    create_scan,
    measure_volume,
    read_backups,
    read_rows,
    run_cohort,
    write_scan,
)

SUFFIXES = {"nifti": ".nii.gz", "nrrd": ".seg.nrrd"}
KILLED_STATUS = 137

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def run_until_killed(function, operation_count):
    """Call `function` in a child that exits, with no cleanup, before its rename or deletion `operation_count`."""
    if (child := os.fork()) == 0:
        operations = itertools.count()

        def count_operation(event, arguments):
            is_partial = event == "os.remove" and ".partial-" in str(arguments[0])
            if event in ("os.rename", "os.remove") and not is_partial and next(operations) == operation_count:
                os._exit(KILLED_STATUS)

        status = 1
        try:
            sys.addaudithook(count_operation)
            function()
            status = 0
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, KILLED_STATUS)
    return status == KILLED_STATUS


@dataclass
class Patient:
    """`corrections` holds the latest correction of each version of the scan, by its digest."""

    seed: int
    psa: int | None = None
    case: str | None = None
    corrections: dict[str, np.ndarray] = field(default_factory=dict)
    edited_kind: str | None = None


class ResultsDirectory(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.store = ResultStore(self.root / "out")
        self.patients = {}
        self.numbers = itertools.count(1)

    def teardown(self):
        shutil.rmtree(self.root)

    def run(self, *, overwrite):
        lines = [f"{name},{patient.psa or ''}\n" for name, patient in self.patients.items()]
        (self.root / "psa.csv").write_text("".join(["patient_id,psa\n", *lines]))
        options = {"formats": list(SUFFIXES), "psa": self.root / "psa.csv", "overwrite": overwrite}
        return run_cohort(self.root / "in", self.store.directory, **options)

    def select_patient(self, index):
        return list(self.patients.items())[index % len(self.patients)]

    def create_correction(self):
        """Return a mask that differs from every earlier one."""
        mask = create_mask()
        mask.array[20, 13 : 13 + 8, 8] = [1 + int(bit) for bit in f"{next(self.numbers):08b}"]
        mask.array[..., 4] = 0
        return mask

    def find_record(self, name):
        return next((record for record in self.store.list_records() if record.identity.patient_id == name), None)

    @initialize()
    def start(self):
        self.add_scan()
        self.segment(overwrite=False)

    @precondition(lambda self: len(self.patients) < 3)
    @rule()
    def add_scan(self):
        name, seed = f"p{len(self.patients)}", next(self.numbers)
        write_scan(self.root / "in" / name / "t2.nii.gz", seed)
        self.patients[name] = Patient(seed)

    @rule(index=st.integers(0, 2))
    def change_scan(self, index):
        name, patient = self.select_patient(index)
        patient.seed = next(self.numbers)
        write_scan(self.root / "in" / name / "t2.nii.gz", patient.seed)

    @rule(index=st.integers(0, 2), psa=st.none() | st.integers(1, 20))
    def change_psa(self, index, psa):
        self.select_patient(index)[1].psa = psa

    @rule(index=st.integers(0, 2), kind=st.sampled_from(list(SUFFIXES)))
    def edit_file(self, index, kind):
        name, patient = self.select_patient(index)
        kind = patient.edited_kind or kind
        if (record := self.find_record(name)) and (path := self.store.directory / record.get_file(kind)).exists():
            write_labels(mask := self.create_correction(), path, LabelScheme())
            patient.corrections[record.scan_digest], patient.edited_kind = mask.array, kind

    @rule(index=st.integers(0, 2))
    def save_correction(self, index):
        name, patient = self.select_patient(index)
        if (record := self.find_record(name)) and record.scan_digest == compute_scan_digest(create_scan(patient.seed)):
            self.store.save_correction(record.name, mask := self.create_correction())
            patient.corrections[record.scan_digest], patient.edited_kind = mask.array, None

    @rule(overwrite=st.booleans(), operation_count=st.integers(0, 12))
    def kill(self, overwrite, operation_count):
        run_until_killed(lambda: self.run(overwrite=overwrite), operation_count)

    @rule(overwrite=st.booleans())
    def segment(self, overwrite):
        failures = {outcome.name: outcome.error for outcome in self.run(overwrite=overwrite).failures}
        rows = read_rows(self.store.directory)
        assert sorted(row["patient_id"] for row in rows.values()) == list(self.patients)
        assert not list(self.store.directory.glob("*kept*"))
        for case, row in rows.items():
            patient = self.patients[row["patient_id"]]
            scan_digest = compute_scan_digest(create_scan(patient.seed))
            if self.store.read_record(case).scan_digest != scan_digest:
                assert (overwrite, type(failures.pop(case))) == (False, OutdatedResultError)
                assert "scan_changed" in row["flag_codes"]
                continue
            model_mask = create_mask(patient.seed)
            expected = model_mask.with_array(patient.corrections.get(scan_digest, model_mask.array))
            for suffix in SUFFIXES.values():
                assert np.array_equal(read_volume(self.store.directory / f"{case}{suffix}").array, expected.array)
            assert np.array_equal(self.store.read_model_mask(case).array, model_mask.array)
            assert float(row["gland_ml"]) == measure_volume(expected)
            assert (row["corrected"] == "yes") == (scan_digest in patient.corrections)
            assert row["psa_ng_ml"] == (f"{patient.psa:.1f}" if patient.psa else "")
            patient.edited_kind = None
        assert not failures

    @invariant()
    def check_names_and_corrections(self):
        masks = read_backups(self.store.directory)
        for record in self.store.list_records():
            patient = self.patients[record.identity.patient_id]
            patient.case = patient.case or record.name
            assert record.name == patient.case
            masks.append(self.store.read_mask(record.name).array)
        for patient in self.patients.values():
            for correction in patient.corrections.values():
                assert any(np.array_equal(correction, mask) for mask in masks)


ResultsDirectory.TestCase.settings = settings(
    max_examples=int(os.environ.get("CRFI_STATE_MACHINE_EXAMPLES", 12)), stateful_step_count=12
)
TestResultsDirectory = ResultsDirectory.TestCase


@pytest.mark.parametrize("is_scan_changed", [False, True])
def test_a_kill_at_every_file_operation_loses_nothing(is_scan_changed):
    for operation_count in itertools.count():
        machine = ResultsDirectory()
        machine.start()
        machine.edit_file(0, "nrrd")
        if is_scan_changed:
            machine.change_scan(0)
        was_killed = run_until_killed(lambda: machine.run(overwrite=True), operation_count)  # noqa: B023
        machine.check_names_and_corrections()
        machine.segment(overwrite=is_scan_changed)
        machine.check_names_and_corrections()
        machine.teardown()
        if not was_killed:
            break
    assert operation_count > 5
