"""Why a job ended: each process's last moments, and who was waiting for whom."""
