#!/bin/bash
# Solve one system on several nodes:  sbatch solve.sbatch K.petsc F.npy X.npy [OPTIONS OF galerkin solve]
# Fit the sizes below to your nodes. docs/cluster.md says how much memory a rank needs.
#SBATCH --job-name=galerkin
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=32
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=00:30:00
#SBATCH --output=galerkin-%j.log
set -euo pipefail

if (($# < 3)); then
    echo "usage: sbatch solve.sbatch MATRIX RHS OUT [OPTIONS]" >&2
    exit 2
fi

# Load your site's MPI and PETSc here, and activate the environment that has galerkin.
# Its mpi4py and petsc4py must be built with the MPI that srun starts.
#   module load petsc
#   source "$HOME/galerkin-env/bin/activate"

# Compiled kernels are kept here for later jobs.
export NUMBA_CACHE_DIR="${NUMBA_CACHE_DIR:-$PWD/.numba-cache}"

# To override the choice of solver:
#   export PETSC_OPTIONS="-galerkin_pc_type gamg"

# If each rank finds itself alone, add the --mpi that `srun --mpi=list` offers for your MPI:
# pmi2 for MPICH, pmix for Open MPI.
srun --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    galerkin solve "$1" "$2" -o "$3" "${@:4}"
