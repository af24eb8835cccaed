"""The model behind period-end forecasts."""
