# Tomorrow's load and alerts for every meter that publishes to meters/NAME, as in {"load": 1.5}.
#
#   export BROKER_URL=mqtt://localhost:1883
#   headwater run gateway.yaml
timezone: Europe/London
holidays: GB-ENG
retention: 2y
sources:
  meters: {type: mqtt, url: $BROKER_URL, topic: "meters/{key}"}
steps:
  hourly: {type: resample, input: meters, every: 1h, columns: load}
  ahead:  {type: forecast, input: hourly, horizon: 24h}
  alerts: {type: threshold, input: meters, column: load, above: 12, hysteresis: 1, silence: 3h}
sinks:
  forecasts: {type: store, input: ahead}
  events:    {type: store, input: alerts}
  announced: {type: mqtt, input: alerts, url: $BROKER_URL, topic: "alerts/{key}"}
