# For a server: headwater remote deploy day-ahead.yaml --set stream=meters
parameters: {stream: meters, horizon: 24h}
sources:
  meters: {type: stream, name: $stream}
steps:
  load: {type: forecast, input: meters, horizon: $horizon}
