# MPICH with an MPI-enabled h5py. pip installs Covey and its other dependencies on top.
name: covey
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - mpich
  - mpi4py
  - h5py=*=mpi_mpich_*
