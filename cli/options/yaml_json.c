#include "cli/options/yaml_json.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "common/words.h"

#define NODE_BYTES 64 /* What a value costs beside its text. */

static const char *text_of(const yaml_node_t *node)
{
    return (const char *)node->data.scalar.value;
}

static bool is_plain(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
}

bool ls_yaml_is_null(const yaml_node_t *node)
{
    return is_plain(node) && ls_word_find("|~|null", text_of(node)) >= 0;
}

/* NULL if it is none. */
static json_t *read_number(const char *text)
{
    const char *first = text + (*text == '-' || *text == '+');
    if ((!isdigit((uint8_t)*first) && *first != '.') || first[strspn(first, "0123456789_.eE+-")])
        return NULL;
    char *digits = ls_string_copy(text), *end = digits;
    for (const char *at = text; *at; at++) {
        if (*at != '_')
            *end++ = *at;
    }
    *end = 0;
    errno = 0;
    long long whole = strtoll(digits, &end, 10);
    json_t *number = !*end && errno == 0 ? json_integer(whole) : NULL;
    double real = strtod(digits, &end);
    if (!number && !*end && isfinite(real))
        number = json_real(real);
    free(digits);
    return number;
}

static json_t *read_scalar(const yaml_node_t *node)
{
    const char *text = text_of(node);
    if (!is_plain(node))
        return json_string(text);
    if (ls_yaml_is_null(node))
        return json_null();
    json_t *number = read_number(text);
    if (number)
        return number;
    return ls_word_truth(text) >= 0 ? json_boolean(ls_word_truth(text)) : json_string(text);
}

static ls_status read_list(yaml_document_t *document, const yaml_node_t *node,
                           ls_yaml_budget *budget, json_t *list, ls_error *err)
{
    for (const yaml_node_item_t *item = node->data.sequence.items.start;
         item < node->data.sequence.items.top; item++) {
        json_t *value;
        LS_TRY(ls_yaml_to_json(document, yaml_document_get_node(document, *item), budget, &value,
                               err));
        json_array_append_new(list, value);
    }
    return LS_OK;
}

static ls_status read_map(yaml_document_t *document, const yaml_node_t *node,
                          ls_yaml_budget *budget, json_t *map, ls_error *err)
{
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = yaml_document_get_node(document, pair->key);
        if (key->type != YAML_SCALAR_NODE)
            return ls_fail(err, LS_ERR_OPTION,
                           "a list or a map stands for a name; put quotes around a value with "
                           "braces");
        budget->bytes -= (int64_t)key->data.scalar.length;
        json_t *value;
        LS_TRY(ls_yaml_to_json(document, yaml_document_get_node(document, pair->value), budget,
                               &value, err));
        bool merges = is_plain(key) && strcmp(text_of(key), "<<") == 0;
        int failed = merges ? json_object_update_missing(map, value)
                            : json_object_setn(map, text_of(key), key->data.scalar.length, value);
        json_decref(value);
        if (failed)
            return ls_fail(err, LS_ERR_OPTION, "%s; correct it",
                           merges ? "<< merges one map" : "a name is not UTF-8");
    }
    return LS_OK;
}

static ls_status check_node(const yaml_node_t *node, ls_yaml_budget *budget, ls_error *err)
{
    bool scalar = node->type == YAML_SCALAR_NODE;
    budget->bytes -= NODE_BYTES + (int64_t)(scalar ? node->data.scalar.length : 0);
    if (budget->depth == 0 || budget->bytes < 0)
        return ls_fail(err, LS_ERR_OPTION,
                       "the value is deeper than %d levels, or larger than %d MiB with its aliases "
                       "written out; shorten it",
                       LS_YAML_BUDGET.depth, (int)(LS_YAML_BUDGET.bytes >> 20));
    if (ls_word_find(YAML_STR_TAG "|" YAML_SEQ_TAG "|" YAML_MAP_TAG, (const char *)node->tag) < 0)
        return ls_fail(err, LS_ERR_OPTION, "the tag %.64s is not supported; write the plain value",
                       node->tag);
    if (scalar && strlen(text_of(node)) != node->data.scalar.length)
        return ls_fail(err, LS_ERR_OPTION, "the value holds a NUL; remove it");
    return LS_OK;
}

ls_status ls_yaml_to_json(yaml_document_t *document, const yaml_node_t *node,
                          ls_yaml_budget *budget, json_t **out, ls_error *err)
{
    *out = NULL;
    LS_TRY(check_node(node, budget, err));
    if (node->type == YAML_SCALAR_NODE) {
        *out = read_scalar(node);
        return *out ? LS_OK : ls_fail(err, LS_ERR_OPTION, "the value is not UTF-8; correct it");
    }
    bool list = node->type == YAML_SEQUENCE_NODE;
    json_t *value = list ? json_array() : json_object();
    budget->depth--;
    ls_status status = (list ? read_list : read_map)(document, node, budget, value, err);
    budget->depth++;
    if (status == LS_OK)
        *out = value;
    else
        json_decref(value);
    return status;
}
