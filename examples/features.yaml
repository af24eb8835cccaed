# A training table for a model of your own: each row holds only what was known at its time.
name: features
timezone: Europe/Berlin
holidays: DE-BY
sources:
  meters: {type: simulate, devices: 5, days: 30, step: 15m}
  weather: {type: simulate, stream: weather, days: 30, delay: 10m}
  outlook: {type: simulate, stream: forecasts, days: 30, delay: 2h}
steps:
  hourly: {type: resample, input: meters, every: 1h}
  stats: {type: window, input: hourly, over: [6h, 24h], stats: [mean, var, min, max]}
  past: {type: lag, input: stats, columns: [load], lags: [1d, 1w]}
  fused: {type: fuse, input: past, with: [weather, outlook], leads: [3h, 10h], wait: 15m}
  dated: {type: calendar, input: fused, lead: 10h}
sinks:
  table: {type: file, input: dated, path: out/features.csv}
