"""What every other package stands on: batches, keys, time, state, the operator protocol and errors."""
