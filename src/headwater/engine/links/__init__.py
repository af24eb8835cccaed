"""Where a flow is cut: what one engine hands to another, so that the two work as one."""
