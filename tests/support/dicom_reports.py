"""Reading our DICOM objects with independent programs."""

import re
import subprocess

from tests.support import require_executable


def list_validator_errors(path):
    process = subprocess.run([require_executable("dciodvfy"), path], capture_output=True, text=True, errors="replace")
    return [line for line in process.stderr.splitlines() if line.startswith("Error")]


def dump_report(path):
    command = [require_executable("dsrdump"), "+Pc", "+Pl", path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def parse_report_numbers(dump):
    """Return the report's numbers by column of the table."""
    numbers = {}
    for group in dump.split('"Measurement Group"')[1:]:
        name = re.search(r'"Tracking Identifier"\)="(\w+)"', group)[1].lower()
        for code, value in re.findall(r'NUM:\((\w+),\w+,"[^"]*"\)="([^"]*)"', group):
            column = {"118565006": f"{name}_ml", "ml_low": f"{name}_ml_low", "ml_high": f"{name}_ml_high"}.get(
                code, code
            )
            numbers[column] = float(value)
    return numbers


def get_table_numbers(row):
    columns = [column for column in row if re.search(r"_ml(_low|_high)?$|_mm$|fraction|confidence", column)]
    return {column: float(row[column]) for column in columns if row[column]}
