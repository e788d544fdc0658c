"""From a claim on a thread to the commit that ends its run."""
