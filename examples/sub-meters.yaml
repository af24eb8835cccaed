# What each building uses beyond its sub-meter, and a count of readings by a step in plain Python.
name: sub-meters
devices:
  meter-0: {building: north}
  meter-1: {building: north}
  meter-2: {building: south}
  meter-3: {building: south}
sources:
  meters: {type: simulate, devices: 4, days: 7}
steps:
  rest:
    type: combine
    input: meters
    by: building
    weights: {meter-0: 1, meter-1: -1, meter-2: 1, meter-3: -1}
  counts: {type: python, input: meters, code: "steps.py:CountReadings", columns: {readings: integer}}
sinks:
  rest: {type: file, input: rest, path: out/rest.csv, layout: wide, value: load}
  counts: {type: file, input: counts, path: out/counts.csv}
