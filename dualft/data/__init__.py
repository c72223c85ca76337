"""Loading, splitting, inspecting and converting labeled dialogue data. `dualft.data.readers` has the file formats."""

from dualft.data.conversion import group_references, label_set, to_iob, to_multilabel
from dualft.data.dataset import ALL_SPLITS, SPLIT_NAMES, DatasetSplits
from dualft.data.inspection import DataIssue, find_data_issues
from dualft.data.loading import get_read_options, get_split, load_data
from dualft.data.readers import DATA_FORMATS
from dualft.data.splits import folds, make_splits, select_generated_rows, subsample_evenly
from dualft.data.unpaired import UnpairedData

__all__ = [
    "ALL_SPLITS",
    "DATA_FORMATS",
    "SPLIT_NAMES",
    "DataIssue",
    "DatasetSplits",
    "UnpairedData",
    "find_data_issues",
    "folds",
    "get_read_options",
    "get_split",
    "group_references",
    "label_set",
    "load_data",
    "make_splits",
    "select_generated_rows",
    "subsample_evenly",
    "to_iob",
    "to_multilabel",
]
