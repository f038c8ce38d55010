"""Lists of jobs, solved side by side into a folder that survives bad jobs, full disks and kills."""
