# The lockstep program.
