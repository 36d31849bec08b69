"""One fixer a file. Each has ``propose(job)``, which yields mends, or rewordings to branch on."""
