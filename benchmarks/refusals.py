"""python -m benchmarks.refusals FILE...

Refusal detection on FActScore's labelled files, where the annotators left refusals without annotations.
"""

import sys
from collections import Counter

from ralm_lab.record_files import read_records
from uq.records import Item
from uq.refusals import is_refusal

for file in sys.argv[1:]:
    counts = Counter(("facts" not in record, is_refusal(Item(record).answer)) for record in read_records(file))
    print(
        f"{file}: found {counts[True, True]} of {counts[True, True] + counts[True, False]} refusals; "
        f"flagged {counts[False, True]} of {counts[False, True] + counts[False, False]} answers"
    )
