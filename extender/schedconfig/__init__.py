"""KubeSchedulerConfiguration files. Nothing here loads a plugin or starts anything."""
