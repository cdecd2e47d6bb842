/* cli/version.h: what `lockstep --version` prints. */
#pragma once
#include "common/buffer.h"

/* Written by the build, which alone knows it: "commit 1a2b3c4, debugoptimized, gcc 12.2.0, ...". */
extern const char ls_build[];

/* Appends the release, then lines for the build, CUDA and MPI. Needs no driver and no launcher. */
void ls_version_describe(ls_buffer *out);
