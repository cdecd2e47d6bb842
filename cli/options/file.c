#include "cli/options/file.h"

#include <stdlib.h>
#include <string.h>

#include "cli/options/values.h"
#include "cli/options/yaml_json.h"
#include "common/file.h"
#include "common/memory.h"

#define FILE_BYTES_MAX (256 << 10)

typedef struct reading {
    ls_settings *settings;
    yaml_document_t document;
    ls_yaml_budget budget;
    int line;
    ls_error *err;
} reading;

/* A scalar stays as it was typed, so `revision: 3.10` is not 3.1. Maps and lists become JSON. */
static ls_status add_value(reading *self, const ls_option_name *option, const yaml_node_t *node)
{
    json_t *value;
    LS_TRY(ls_yaml_to_json(&self->document, node, &self->budget, &value, self->err));
    bool scalar = node->type == YAML_SCALAR_NODE;
    char *text =
        scalar ? ls_string_copy((const char *)node->data.scalar.value) : json_dumps(value, 0);
    json_decref(value);
    ls_options_keep(self->settings->options, text);
    if (!scalar && option->row && !strstr(option->row->value ? option->row->value : "", "JSON"))
        return ls_fail(self->err, LS_ERR_OPTION, "%s takes %s; correct it", option->name,
                       option->arity == LS_ARITY_MANY ? "a list of plain values"
                                                      : "one plain value, not a list or a map");
    return ls_settings_add(self->settings, option, text, self->line, self->err);
}

static ls_status add_pair(reading *self, const yaml_node_t *key, const yaml_node_t *value)
{
    char name[LS_NAME_SIZE];
    if (key->type != YAML_SCALAR_NODE ||
        strlen((const char *)key->data.scalar.value) != key->data.scalar.length ||
        *ls_option_name_read((const char *)key->data.scalar.value, name))
        return ls_fail(self->err, LS_ERR_OPTION,
                       "this is not the name of an option; write NAME: VALUE, with the fields of a "
                       "JSON value indented below it");
    ls_option_name option;
    LS_TRY(ls_option_name_resolve(name, self->settings->options->command, &option, self->err));
    if (ls_word_find("config|help", option.name) >= 0)
        return ls_fail(self->err, LS_ERR_OPTION, "--%s belongs on the command line; move it there",
                       option.name);
    if (ls_yaml_is_null(value) && value->data.scalar.length > 0)
        return LS_OK;
    if (value->type != YAML_SEQUENCE_NODE || option.arity != LS_ARITY_MANY)
        return add_value(self, &option, value);

    const yaml_node_item_t *item = value->data.sequence.items.start;
    /* Keys that failed to arrive must not leave a server open. */
    if (item == value->data.sequence.items.top && strcmp(option.name, "api-key") == 0)
        return ls_settings_add(self->settings, &option, "", self->line, self->err);
    for (; item < value->data.sequence.items.top; item++)
        LS_TRY(add_value(self, &option, yaml_document_get_node(&self->document, *item)));
    return LS_OK;
}

static ls_status add_pairs(reading *self)
{
    const yaml_node_t *root = yaml_document_get_root_node(&self->document);
    if (!root || root->type != YAML_MAPPING_NODE)
        return ls_fail(self->err, LS_ERR_OPTION,
                       "%s holds no options; write one a line, as in \"max-model-len: 4096\"",
                       self->settings->options->config);
    for (const yaml_node_pair_t *pair = root->data.mapping.pairs.start;
         pair < root->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = yaml_document_get_node(&self->document, pair->key);
        self->line = (int)key->start_mark.line + 1;
        LS_TRY(ls_settings_locate(
            self->settings, self->line,
            add_pair(self, key, yaml_document_get_node(&self->document, pair->value)), self->err));
    }
    return LS_OK;
}

static ls_status load(const char *path, yaml_parser_t *parser, yaml_document_t *out, ls_error *err)
{
    if (yaml_parser_load(parser, out))
        return LS_OK;
    if (parser->error == YAML_READER_ERROR)
        return ls_fail(err, LS_ERR_OPTION, "%s, byte %zu: %s; save it as UTF-8", path,
                       parser->problem_offset, parser->problem);
    return ls_fail(err, LS_ERR_OPTION,
                   "%s, line %zu: %s; correct the YAML, which is indented with spaces and has "
                   "quotes around values with special characters",
                   path, parser->problem_mark.line + 1,
                   parser->problem ? parser->problem : "it cannot be read");
}

static ls_status expect_end(const char *path, yaml_parser_t *parser, ls_error *err)
{
    for (bool more = true; more;) {
        yaml_document_t next;
        LS_TRY(load(path, parser, &next, err));
        const yaml_node_t *root = yaml_document_get_root_node(&next);
        size_t line = root && !ls_yaml_is_null(root) ? root->start_mark.line + 1 : 0;
        more = root;
        yaml_document_delete(&next);
        if (line)
            return ls_fail(err, LS_ERR_OPTION,
                           "%s, line %zu: a second document begins; remove the --- before it", path,
                           line);
    }
    return LS_OK;
}

ls_status ls_option_file_read(ls_settings *settings, ls_error *err)
{
    const char *path = settings->options->config;
    ls_buffer *text = &settings->options->config_text;
    if (ls_file_read(path, FILE_BYTES_MAX, text, err) != LS_OK)
        return ls_fail(err, LS_ERR_OPTION, "--config: %s", err->message);

    reading self = {.settings = settings, .budget = LS_YAML_BUDGET, .err = err};
    yaml_parser_t parser;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, (const yaml_char_t *)ls_buffer_text(text), text->size);
    ls_status status = load(path, &parser, &self.document, err);
    if (status == LS_OK) {
        status = expect_end(path, &parser, err);
        if (status == LS_OK)
            status = add_pairs(&self);
        yaml_document_delete(&self.document);
    }
    yaml_parser_delete(&parser);
    /* They come with text from web pages, and cannot be seen. */
    if (status != LS_OK && strstr(ls_buffer_text(text), "\xC2\xA0"))
        return ls_fail(err, status,
                       "%s; the file has no-break spaces, which YAML takes for letters",
                       err->message);
    return status;
}
