#include "cli/options/settings.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/options/values.h"
#include "common/memory.h"

#define FIELD_DEPTH_MAX 32

ls_setting *ls_settings_find(const ls_settings *self, const char *name)
{
    for (int i = 0; i < self->count; i++) {
        if (strcmp(self->items[i].option.name, name) == 0)
            return &self->items[i];
    }
    return NULL;
}

ls_status ls_settings_add(ls_settings *self, const ls_option_name *option, const char *value,
                          int line, ls_error *err)
{
    if (option->arity == LS_ARITY_NONE) {
        int truth = ls_word_truth(value);
        if (truth < 0)
            return ls_fail(err, LS_ERR_OPTION,
                           "--%s takes no value but true or false; write --%s or --no-%s",
                           option->name, option->name, option->name);
        value = truth != option->negated ? "true" : "false";
    }
    ls_setting *setting = ls_settings_find(self, option->name);
    if (!setting) {
        self->items = ls_resize(self->items, self->count + 1, sizeof *self->items);
        setting = &self->items[self->count++];
        *setting = (ls_setting){.option = *option, .line = line};
    }
    if (line && !setting->line)
        return LS_OK;
    if (option->arity != LS_ARITY_MANY || line != setting->line)
        setting->values.count = 0;
    setting->line = line;
    ls_texts_add(&setting->values, value);
    return LS_OK;
}

/* The caller owns *out. */
static ls_status read_object(const char *name, const char *text, json_t **out, ls_error *err)
{
    json_error_t problem;
    *out = json_loads(text, JSON_DECODE_ANY, &problem);
    if (json_is_object(*out))
        return LS_OK;
    bool parsed = *out;
    json_decref(*out);
    *out = NULL;
    return ls_fail(err, LS_ERR_OPTION,
                   "--%s is not a JSON object%s%s; write it as in '{\"name\": 1}', within single "
                   "quotes",
                   name, parsed ? "" : ": ", parsed ? "" : problem.text);
}

static const char *keep_json(ls_options *options, json_t *value)
{
    const char *text = ls_options_keep(options, json_dumps(value, JSON_ENCODE_ANY));
    json_decref(value);
    return text;
}

static bool append_items(json_t *object, const char *key, const char *items)
{
    if (!json_is_array(json_object_get(object, key)))
        json_object_set_new(object, key, json_array());
    for (size_t size;; items += size + 1) {
        size = strcspn(items, ",");
        if (json_array_append_new(json_object_get(object, key), json_stringn(items, size)) != 0)
            return false;
        if (!items[size])
            return true;
    }
}

/* False if the path or the value is malformed. */
static bool set_field(json_t *object, char *path, const char *value)
{
    char *key = strsep(&path, ".");
    for (int depth = 1; path; key = strsep(&path, "."), depth++) {
        if (!*key || depth == FIELD_DEPTH_MAX)
            return false;
        if (!json_is_object(json_object_get(object, key)))
            json_object_set_new(object, key, json_object());
        object = json_object_get(object, key);
    }
    size_t size = strlen(key);
    if (size > 1 && key[size - 1] == '+') {
        key[size - 1] = 0;
        return append_items(object, key, value);
    }
    /* Python's spellings too: as texts, both would count as true. */
    int truth = ls_word_find("false|true", value);
    json_t *parsed = truth >= 0 ? json_boolean(truth) : json_loads(value, JSON_DECODE_ANY, NULL);
    return json_object_set_new(object, key, parsed ? parsed : json_string(value)) == 0 && size > 0;
}

ls_status ls_settings_add_field(ls_settings *self, const ls_option_name *option, const char *path,
                                const char *value, ls_error *err)
{
    if (option->arity != LS_ARITY_ONE || (option->row && !ls_option_is_json(option->row)))
        return ls_fail(err, LS_ERR_OPTION, "--%s has no fields; write it without a dot",
                       option->name);
    const ls_setting *earlier = ls_settings_find(self, option->name);
    json_t *object;
    LS_TRY(read_object(option->name, earlier ? *earlier->values.items : "{}", &object, err));
    char *keys = ls_string_copy(path + 1);
    bool set = set_field(object, keys, value);
    free(keys);
    const char *text = keep_json(self->options, object);
    if (!set)
        return ls_fail(err, LS_ERR_OPTION,
                       "--%s%.100s names no field; write --%s.NAME VALUE, in UTF-8", option->name,
                       path, option->name);
    return ls_settings_add(self, option, text, 0, err);
}

static void add_note(ls_options *options, char *note)
{
    ls_texts_add(&options->notes, ls_options_keep(options, note));
}

static const ls_foreign_value_row *find_foreign_value(const char *name, const char *value)
{
    for (const ls_foreign_value_row *row = ls_foreign_value_table; row->names; row++) {
        if (ls_word_find(row->names, name) >= 0 && ls_word_matches(row->values, value))
            return row;
    }
    return NULL;
}

static bool is_refused(const ls_option_name *option, const char *value)
{
    if (!option->foreign) {
        const ls_foreign_value_row *other = find_foreign_value(option->name, value);
        return other && !other->becomes;
    }
    const char *nothing = option->arity == LS_ARITY_NONE ? "false" : "|None|null|{}|[]";
    return option->foreign->verdict == LS_REFUSED && ls_word_find(nothing, value) < 0 &&
           !ls_word_matches(option->harmless, value);
}

/* The value that asks for what only other engines have, or NULL. */
static const char *refused_value(const ls_setting *setting)
{
    for (int i = 0; i < setting->values.count; i++) {
        if (is_refused(&setting->option, setting->values.items[i]))
            return setting->values.items[i];
    }
    return NULL;
}

/* So that a launch line is mended at one go, not once for each job that waits in a queue. */
static ls_status name_later_refusals(const ls_settings *self, int failed, ls_error *err)
{
    const char *lead = ". Also not supported:";
    for (int i = failed + 1; i < self->count; i++) {
        if (!refused_value(&self->items[i]))
            continue;
        ls_error_record(err, err->status, "%s%s --%s", err->message, lead,
                        self->items[i].option.name);
        lead = ",";
    }
    return err->status;
}

static ls_status apply_foreign(ls_options *options, const ls_setting *setting, ls_error *err)
{
    const ls_option_name *option = &setting->option;
    const char *reason = option->foreign->reason, *value = refused_value(setting);
    bool listed = *option->harmless; /* Other values are not repeated: they may hold secrets. */
    if (value)
        return ls_fail(err, LS_ERR_OPTION, "--%s%s%.64s is not supported: %s", option->name,
                       listed ? " " : "", listed ? value : "", reason);
    size_t size = option->foreign->verdict == LS_REFUSED ? strcspn(reason, ";") : strlen(reason);
    add_note(options,
             ls_string_format("--%s changes nothing here: %.*s", option->name, (int)size, reason));
    return LS_OK;
}

static ls_status apply_value(ls_options *options, const ls_option_row *row, const char *value,
                             ls_error *err)
{
    const ls_foreign_value_row *other = find_foreign_value(row->name, value);
    if (other) {
        if (!other->becomes)
            return ls_fail(err, LS_ERR_OPTION, "--%s %s is not supported: %s", row->name, value,
                           other->reason);
        if (other->reason)
            add_note(options, ls_string_format("--%s \"%s\" changes nothing here: %s", row->name,
                                               value, other->reason));
        if (!*other->becomes)
            return LS_OK;
        value = other->becomes;
    }
    options->given[row - ls_option_table] = true;
    return ls_option_store(options, row, value, err);
}

static ls_status add_bundled(ls_settings *self, const ls_setting *bundle, const char *key,
                             json_t *value, ls_error *err)
{
    char name[LS_NAME_SIZE], prefixed[2 * LS_NAME_SIZE];
    ls_option_name option;
    const ls_bundle_row *row = bundle->option.bundle;
    bool whole = !*ls_option_name_read(key, name);
    snprintf(prefixed, sizeof prefixed, "%s%s",
             ls_word_find(row->plain, name) < 0 ? row->prefix : "", name);
    if (!whole || !ls_option_name_find(prefixed, &option))
        return ls_fail(err, LS_ERR_OPTION, "--%s: the field %.64s is not supported; leave it out",
                       bundle->option.name, key);
    if (json_is_null(value) || (json_is_string(value) && !*json_string_value(value)))
        return LS_OK;
    LS_TRY(ls_option_name_resolve(prefixed, self->options->command, &option, err));
    const char *text =
        json_is_string(value)
            ? ls_options_keep(self->options, ls_string_copy(json_string_value(value)))
            : keep_json(self->options, json_incref(value));
    return ls_settings_add(self, &option, text, bundle->line, err);
}

/* The setting is a copy, since the list grows. */
static ls_status unbundle(ls_settings *self, ls_setting bundle, ls_error *err)
{
    json_t *object, *value;
    const char *key;
    if (ls_word_find("|None|null", *bundle.values.items) >= 0)
        return LS_OK;
    ls_status status = read_object(bundle.option.name, *bundle.values.items, &object, err);
    json_object_foreach(object, key, value)
    {
        if (status == LS_OK)
            status = add_bundled(self, &bundle, key, value, err);
    }
    json_decref(object);
    return status;
}

static ls_status apply(ls_options *options, const ls_setting *setting, ls_error *err)
{
    if (setting->option.foreign)
        return apply_foreign(options, setting, err);
    for (int i = 0; setting->option.row && i < setting->values.count; i++)
        LS_TRY(apply_value(options, setting->option.row, setting->values.items[i], err));
    return LS_OK;
}

/* --rope-scaling and --rope-theta are short for fields of --hf-overrides. */
static ls_status fold_rope(ls_options *options, ls_error *err)
{
    if (!options->rope_scaling && !options->rope_theta)
        return LS_OK;
    json_t *changes, *scaling = NULL;
    LS_TRY(read_object("hf-overrides", options->hf_overrides ? options->hf_overrides : "{}",
                       &changes, err));
    ls_status status = LS_OK;
    if (options->rope_scaling)
        status = read_object("rope-scaling", options->rope_scaling, &scaling, err);
    bool twice = json_object_get(changes, "rope_parameters") ||
                 (options->rope_scaling && json_object_get(changes, "rope_scaling")) ||
                 (options->rope_theta && json_object_get(changes, "rope_theta"));
    if (status == LS_OK && twice)
        status = ls_fail(err, LS_ERR_OPTION,
                         "--hf-overrides and --rope-%s both set the RoPE; give it in one of them",
                         options->rope_scaling ? "scaling" : "theta");
    if (json_object_size(scaling) > 0)
        json_object_set(changes, "rope_scaling", scaling);
    if (options->rope_theta)
        json_object_set_new(changes, "rope_theta", json_real(options->rope_theta));
    json_decref(scaling);
    options->hf_overrides = keep_json(options, changes);
    return status;
}

ls_status ls_settings_apply(ls_settings *self, ls_error *err)
{
    for (int i = 0; i < self->count; i++) {
        int line = self->items[i].line;
        if (self->items[i].option.bundle)
            LS_TRY(ls_settings_locate(self, line, unbundle(self, self->items[i], err), err));
    }
    for (int i = 0; i < self->count; i++) {
        const ls_setting *each = &self->items[i];
        if (ls_settings_locate(self, each->line, apply(self->options, each, err), err) != LS_OK)
            return name_later_refusals(self, i, err);
    }
    return fold_rope(self->options, err);
}

ls_status ls_settings_locate(const ls_settings *self, int line, ls_status status, ls_error *err)
{
    if (status == LS_OK || line == 0)
        return status;
    return ls_fail(err, status, "%s, line %d: %s", self->options->config, line, err->message);
}

void ls_settings_free(ls_settings *self)
{
    for (int i = 0; i < self->count; i++)
        free(self->items[i].values.items);
    free(self->items);
    *self = (ls_settings){0};
}
