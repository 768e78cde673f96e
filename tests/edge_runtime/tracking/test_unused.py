import numpy as np

from edge_runtime.tracking.batches import time_order, window_batches
from edge_runtime.tracking.tracker import Windower
from edge_runtime.tracking.unused import unused_rows
from tests.support.tables import CLEAN, SCHEMA, read_text


def unused_in(table):
    status = np.empty(len(table), np.uint8)
    for rows, windowed in window_batches(table, Windower(SCHEMA, {}), time_order(table)):
        status[rows] = windowed.status
    return unused_rows(table, SCHEMA, status)


def test_every_unused_row_is_counted_once_with_its_reason(tmp_path):
    unused = """\
,0,-1,1,on,a
7,,1,1,on,a
7,10,-1,1,standby,a
7,15,1,1,standby,a
7,20,1,1,standby,a
007,5,1,1,on,a
brief,0,1,1,on,a
blind,0,1,,on,a
blind,5,1,,on,a
,,,,,
"""
    assert unused_in(read_text(tmp_path, CLEAN + unused)) == {
        "an empty row": 1,
        "no track id": 1,
        "no usable time": 1,
        "'altitude' is infinite or out of bounds": 1,
        "'radar' is none of off, on": 2,
        "the same time as an earlier row of the track": 1,
        "the track has no value for 'heading'": 2,
        "the track never has 5 s of complete rows with no gap over 30 s": 1,
    }


def test_a_clean_table_has_no_unused_rows(tmp_path):
    assert unused_in(read_text(tmp_path, CLEAN)) == {}
