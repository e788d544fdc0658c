"""What a service has done and is made of: metrics, usage, traces and modules."""
