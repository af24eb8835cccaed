# One model for the fleet says whether a device will be overloaded within six hours. Its training table is exported.
name: maintenance
sources:
  meters: {type: simulate, devices: 5, days: 60}
steps:
  recent: {type: window, input: meters, over: [3h, 24h], stats: [mean, max]}
  dated: {type: calendar, input: recent, features: [time_of_day, weekend]}
  overloads: {type: filter, input: meters, where: load > 6}
  soon: {type: learn, input: dated, labels: overloads, within: 6h, per: fleet, model: forest, training: true}
  worse: {type: drift, input: soon.scored, column: error}
sinks:
  predictions: {type: file, input: soon, path: out/predictions.parquet}
  training: {type: file, input: soon.training, path: out/training.csv}
  drift: {type: file, input: worse, path: out/drift.parquet}
