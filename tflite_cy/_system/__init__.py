"""What the machine supplies: the CPU's features and caches, cgroups, locks and clocks."""
