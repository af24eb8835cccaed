"""How a part is doing, as far as the server may know."""

import time
from collections.abc import Mapping

from headwater.flow.part import lane_ends
from headwater.fog.carrier import Carrier
from headwater.fog.orders import Duty, PartReport
from headwater.fog.placing import Demand
from headwater.supervisor.supervisor import Supervisor

_STUCK_SECONDS = 15


def report_of(
    duty: Duty, supervisor: Supervisor, carriers: Mapping[str, Carrier], age: float, speed: float
) -> PartReport:
    """`age` is that of its carriers, and `speed` its machine's."""
    own = supervisor.standing(duty.job.id)
    status = own.current_status if own else None
    stage, problems = (status.stage, status.problems) if status else ("starting", [])
    stage, problems = ("failed", [own.error]) if own and own.error else (stage, problems)
    # A stage that is no problem has only names from the flow.
    report = PartReport(duty.address, duty.version, "waiting" if stage in problems else stage)
    report.problems = list(dict.fromkeys(map(duty.for_server, problems)))
    for lane, carrier in carriers.items():
        if carrier.stuck_since and time.monotonic() - carrier.stuck_since > _STUCK_SECONDS and not lane_ends(lane)[1]:
            report.problems.append(f'its rows for "{lane}" wait on disk: {duty.for_server(carrier.problem)}')
    hidden = duty.part.sees_private
    counts = {at: count for at, count in supervisor.counts(duty.job.id).items() if at[0] not in hidden}
    report.rows = {name: count for (name, what), count in counts.items() if what in ("rows", "sent")}
    report.rejected = {name: count for (name, what), count in counts.items() if what == "rejected" and count}
    if status and (read := sum(status.read.values())) and status.uptime:
        traffic = {lane: _rounded(carrier.bytes_sent / age) for lane, carrier in carriers.items()}
        work, rate = _rounded(status.busy / read * speed), _rounded(read / status.uptime)
        report.demand = Demand(work, rate, int(_rounded(status.memory)), traffic, "as it runs")
    return report


def _rounded(figure: float) -> float:
    """Means since the start, to two digits, say little of when a private source has had a row."""
    return float(f"{figure:.2g}")
