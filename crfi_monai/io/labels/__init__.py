"""Label files of every supported format, read as the classes of a `LabelScheme`."""

from crfi_monai.io.labels.names import parse_label_overrides, parse_region_name, resolve_dataset_labels
from crfi_monai.io.labels.reader import Labels, read_labels
from crfi_monai.io.labels.segments import is_label_map
from crfi_monai.io.labels.slicer import write_labels

__all__ = [
    "Labels",
    "is_label_map",
    "parse_label_overrides",
    "parse_region_name",
    "read_labels",
    "resolve_dataset_labels",
    "write_labels",
]
