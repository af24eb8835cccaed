"""One flow split between gateways and the cloud: cutting it, placing its parts, and the agent."""
