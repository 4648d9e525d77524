import json

import pytest

from crfi_monai.analysis.confidence import Thresholds
from crfi_monai.analysis.flags import FlagCode, QualityFlag, parse_version_1_flag
from crfi_monai.analysis.quality import apply_confidence_threshold

PARAMETERS = {
    "indices": (3, 4),
    "count": 2,
    "dimension": "pixel size",
    "spacing_mm": 1.0,
    "angle_degrees": 15.0,
    "sides": ("left", "apex"),
    "volume_ml": 7.25,
    "length_mm": 12.0,
    "width_mm": 50.0,
    "direction": "head to foot",
    "zone": "TZ",
}


@pytest.mark.parametrize("code", FlagCode)
def test_flag_survives_json_and_fits_a_table_cell(code):
    flag = QualityFlag(code, PARAMETERS)
    assert QualityFlag.from_json(json.loads(json.dumps(flag.to_json()))) == flag
    assert ";" not in flag.message


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ("cut off by the scan's edge (left, apex)", FlagCode.CUT_OFF),
        ("implausible volume (7 mL)", FlagCode.IMPLAUSIBLE_VOLUME),
        ("low confidence", FlagCode.LOW_CONFIDENCE),
    ],
)
def test_version_1_flag_keeps_its_message(message, code):
    flag = parse_version_1_flag(message)
    assert (flag.code, flag.message) == (code, message)


def test_invalid_stored_flags_raise_value_error():
    with pytest.raises(ValueError, match="not a flag"):
        parse_version_1_flag("something else")
    with pytest.raises(ValueError, match="not a valid FlagCode"):
        QualityFlag.from_json({"code": "unknown", "parameters": {}})
    with pytest.raises(ValueError, match="sides"):
        QualityFlag.from_json({"code": "cut_off", "parameters": {}})


def test_low_confidence_follows_the_threshold():
    other = QualityFlag(FlagCode.SLICE_ORDER)
    flags = apply_confidence_threshold([other], 0.93, Thresholds(low=0.95))
    assert flags == (other, QualityFlag(FlagCode.LOW_CONFIDENCE))
    assert apply_confidence_threshold(flags, 0.93, Thresholds(low=0.9)) == (other,)
    assert apply_confidence_threshold(flags, None, Thresholds()) == (other,)
