"""What the engine stores: threads with their queues, ended runs, big inputs, and the replicas' leases."""
