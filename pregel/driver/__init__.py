"""Code that runs in the user's process: the cluster, graph handles, jobs and checkpoints."""
