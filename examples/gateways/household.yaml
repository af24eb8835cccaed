# A home's plugs, summed at the edge; what it will have used by the end of the day, the month and the year; and how
# long that answer took. With --set place=cloud the forecast is made on the server, which sees only the sum.
parameters: {broker: "mqtt://localhost", model: least_squares, place: edge}
sources:
  plugs:
    {type: mqtt, url: $broker, topic: "plugs/{key}", lateness: 0s, private: true, columns: {watts: {}, kwh: {kind: counter}}}
steps:
  total: {type: combine, input: plugs, per: message, released: true}
  dated: {type: calendar, input: total, features: [time_of_day, day_of_month, month, day_of_year], place: $place}
  power: {type: learn, input: dated, target: watts, features: [time_of_day, day_of_year], model: $model}
  ends:
    type: derive
    input: power
    columns:
      day_end: kwh + prediction / 1000 * (24 - time_of_day)
      days_in_month: 30 + (month + floor(month / 8)) % 2 - 2 * (month == 2)
      month_end: day_end + prediction / 1000 * 24 * (days_in_month - day_of_month)
      year_end: day_end + prediction / 1000 * 24 * (365 - day_of_year)
  answer: {type: select, input: ends, columns: [day_end, month_end, year_end]}
  timed: {type: latency, input: answer, place: edge}
sinks:
  display: {type: mqtt, input: timed, url: $broker, topic: forecasts}
  history: {type: store, input: answer}
