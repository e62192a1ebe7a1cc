# The libraries that serve a program's own calls to HIP and CUDA.
