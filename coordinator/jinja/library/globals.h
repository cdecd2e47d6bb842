/* coordinator/jinja/library/globals.h: the one thing that a template can change. */
#pragma once
#include "coordinator/jinja/values/value.h"

/* Fails unless the owner came from namespace(). */
void jinja_namespace_set(jinja_run *run, jinja_value owner, jinja_text name, jinja_value value);
