# Every morning, tomorrow's load for each building and for the estate, from readings that are a day old.
name: day-ahead
timezone: Europe/London
holidays: GB-ENG
sources:
  meters: {type: simulate, devices: 20, days: 120, delay: 24h}
  outlook: {type: simulate, stream: forecasts, days: 122, delay: 2h}
steps:
  load: {type: forecast, input: meters, with: [outlook], at: "09:00", for: tomorrow}
  estate: {type: total, input: load}
sinks:
  forecasts: {type: file, input: estate, path: out/day-ahead.parquet}
  rejected: {type: file, input: rejected, path: out/rejected.csv}
