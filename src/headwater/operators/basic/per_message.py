"""`combine` on each message, from every member's latest value."""

import numpy as np

from headwater.core.batch import Batch, Records
from headwater.core.kernel import kernel
from headwater.operators.basic.groups import Members, Rules, add, is_expected, result

LATEST = np.dtype([("time", "i8"), ("value", "f8")])


@kernel
def combine(
    member: Records, group: Records, latest: Records, members: Members, rules: Rules, rows: Batch, out: Batch
) -> None:
    width = len(rules.columns)
    for row in range(len(rows.slot)):
        sender, own = rows.slot[row], members.group[rows.slot[row]]
        member[sender].newest = rows.time[row]
        time = group[own].done = max(group[own].done, rows.time[row])
        group[own].clock = max(group[own].clock, rows.known[row])
        out.slot[row], out.time[row], out.known[row], out.issued[row] = own, time, group[own].clock, time
        fewest, expected = len(members.slots), 0
        for c in range(width):
            if not np.isnan(rows.values[rules.columns[c], row]):
                latest[sender, c].time, latest[sender, c].value = rows.time[row], rows.values[rules.columns[c], row]
            # Summing afresh costs more than a running total, but no spike or rounding error stays behind.
            combined, count, expected = 0.0, 0.0, 0
            for i in range(members.starts[own], members.starts[own + 1]):
                slot = members.slots[i]
                expected += is_expected(member, members, rules, slot, time)
                if latest[slot, c].time >= time - rules.max_age:
                    combined = add(rules.methods[c], combined, count, latest[slot, c].value, members.weight[slot])
                    count += 1
            out.values[c, row] = result(rules.methods[c], combined, count, expected)
            fewest = min(fewest, int(count)) if c < rules.numbers else fewest
        out.values[width, row], out.values[width + 1, row] = fewest, expected - fewest
