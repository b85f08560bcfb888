"""The environment variables by which each launcher tells a process its rank."""

# The innermost launcher first: srun may start a torchrun, whose ranks inherit srun's variables.
LAUNCHER_VARIABLES = (
    {
        "rank": "RANK",
        "world": "WORLD_SIZE",
        "local_rank": "LOCAL_RANK",
        "local_world": "LOCAL_WORLD_SIZE",
        "restart": "TORCHELASTIC_RESTART_COUNT",
    },
    {"rank": "OMPI_COMM_WORLD_RANK", "world": "OMPI_COMM_WORLD_SIZE"},
    {"rank": "MV2_COMM_WORLD_RANK", "world": "MV2_COMM_WORLD_SIZE"},
    {"rank": "PMI_RANK", "world": "PMI_SIZE"},
    # Not SLURM_NTASKS, which a batch script's single process has too.
    {"rank": "SLURM_PROCID", "world": "SLURM_STEP_NUM_TASKS"},
    {"rank": "PMIX_RANK"},
)
