/* cli/options/yaml_json.h: YAML values as JSON. libyaml leaves every scalar a text; here they get
 * the types that PyYAML gives them, except that 1e6 is a number and 010 is not octal. */
#pragma once
#include <jansson.h>
#include <yaml.h>

#include "common/status.h"

/* What is left, since aliases can repeat a value without end. */
typedef struct ls_yaml_budget {
    int depth;
    int64_t bytes;
} ls_yaml_budget;

#define LS_YAML_BUDGET ((ls_yaml_budget){.depth = 32, .bytes = 4 << 20})

/* null, ~ or nothing, without quotes. */
bool ls_yaml_is_null(const yaml_node_t *node);

/* The caller owns *out, which is NULL on failure. */
ls_status ls_yaml_to_json(yaml_document_t *document, const yaml_node_t *node,
                          ls_yaml_budget *budget, json_t **out, ls_error *err);
