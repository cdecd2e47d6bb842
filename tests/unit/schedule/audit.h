/* tests/unit/schedule/audit.h: holds the scheduler's records of blocks against the fake model's. */
#pragma once
#include "tests/unit/schedule/simulation.h"

/* With nothing left to run: each block that has a key, on the device or on the host, holds what
 * some sequence put under that key, and none is still held or awaited. */
void audit_blocks(const simulation *sim);
