"""The tests that tell a broken sensor from a working one, each with limits that it learns from that sensor."""
