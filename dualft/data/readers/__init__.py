"""File readers, one module per format.

`registry` lists the formats, and `paths` applies it to a file or a directory.
`annotations`, `columns`, `records`, `spans` and `yaml_nodes` are parsers that the readers share. `dataframe` and `hub`
read pandas and `datasets` objects.
"""

from dualft.data.readers.paths import read_path
from dualft.data.readers.registry import DATA_FORMATS

__all__ = ["DATA_FORMATS", "read_path"]
