/* coordinator/adapters/trials.h: at start-up, has every rank read every adapter once, so that none
 * is offered that some rank cannot serve. */
#pragma once
#include "coordinator/adapters/catalog.h"
#include "coordinator/replicas/replicas.h"

/* Uses the replicas, which are idle, until all is read, a rank refuses, or *stopping is set. What
 * events it leaves have ids that no request gets. */
ls_status ls_adapters_try_all(const ls_catalog *catalog, ls_replicas *replicas,
                              const atomic_bool *stopping, ls_error *err);
