#include "cli/options/names.h"

#include <stdio.h>
#include <string.h>

const char *ls_option_name_read(const char *word, char name[LS_NAME_SIZE])
{
    word += LS_MIN(strspn(word, "-"), 2);
    size_t size = strcspn(word, "=.");
    snprintf(name, LS_NAME_SIZE, "%.*s", (int)LS_MIN(size, LS_NAME_SIZE), word);
    for (char *at = name; (at = strchr(at, '_'));)
        *at = '-';
    return word + size;
}

const ls_option_row *ls_option_row_find(const char *name)
{
    for (const ls_option_row *row = ls_option_table; row->name; row++) {
        if (strcmp(name, row->name) == 0 || (row->letters && strcmp(name, row->letters) == 0))
            return row;
    }
    return NULL;
}

bool ls_option_takes_foreign(ls_command_id command)
{
    return ls_option_applies(ls_option_row_find("model"), command);
}

bool ls_option_name_next(const ls_foreign_row *row, const char **at, ls_option_name *out)
{
    const char *name = *at + strspn(*at, " "), *mark = name + strcspn(name, "=. ");
    *at = mark + strcspn(mark, " ");
    *out = (ls_option_name){.foreign = row, .arity = *mark == '.' ? LS_ARITY_MANY : LS_ARITY_NONE};
    memcpy(out->name, name, mark - name);
    if (*mark == '=') {
        out->arity = LS_ARITY_ONE;
        memcpy(out->harmless, mark + 1, *at - mark - 1);
    }
    return *name;
}

static bool find_plain(const char *name, ls_option_name *out)
{
    for (const ls_alias_row *row = ls_alias_table; row->alias; row++) {
        if (strcmp(name, row->alias) == 0)
            name = row->name;
    }
    *out = (ls_option_name){.row = ls_option_row_find(name), .arity = LS_ARITY_ONE};
    snprintf(out->name, sizeof out->name, "%s", out->row ? out->row->name : name);
    if (out->row) {
        if (out->row->kind == LS_OPTION_FLAG || out->row->kind == LS_OPTION_TEXTS)
            out->arity = out->row->kind == LS_OPTION_FLAG ? LS_ARITY_NONE : LS_ARITY_MANY;
        return true;
    }
    for (out->bundle = ls_bundle_table; out->bundle->name; out->bundle++) {
        if (strcmp(name, out->bundle->name) == 0)
            return true;
    }
    for (const ls_foreign_row *row = ls_foreign_table; row->options; row++) {
        for (const char *at = row->options; ls_option_name_next(row, &at, out);) {
            if (strcmp(name, out->name) == 0)
                return true;
        }
    }
    return false;
}

static const char *after(const char *prefix, const char *name)
{
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

/* As in vLLM, --enable-x and --disable-x are each other's opposites. */
static bool find_either(const char *name, ls_option_name *out)
{
    if (find_plain(name, out))
        return true;
    const char *enabled = after("enable-", name), *disabled = after("disable-", name);
    char opposite[2 * LS_NAME_SIZE];
    snprintf(opposite, sizeof opposite, "%s-%s", enabled ? "disable" : "enable",
             enabled    ? enabled
             : disabled ? disabled
                        : "");
    return find_plain(opposite, out) && (out->negated = out->arity == LS_ARITY_NONE);
}

bool ls_option_name_find(const char *typed, ls_option_name *out)
{
    if (find_either(typed, out))
        return true;
    const char *positive = after("no-", typed);
    if (!positive || !find_either(positive, out) || out->arity != LS_ARITY_NONE)
        return false;
    out->negated = !out->negated;
    return true;
}

static ls_status refuse_unknown(const char *typed, ls_command_id command, ls_error *err)
{
    const char *positive = after("no-", typed) ? typed + 3 : typed;
    ls_suggestion best = {0};
    ls_option_name known;
    for (const ls_option_row *row = ls_option_table; row->name; row++) {
        if (ls_option_applies(row, command))
            ls_suggestion_consider(&best, row->kind == LS_OPTION_FLAG ? positive : typed,
                                   row->name);
    }
    /* So that a name which one of lockstep's own begins with is not taken for a foreign one. */
    bool abbreviated = *best.name && after(positive, best.name);
    for (const ls_foreign_row *row = ls_foreign_table;
         row->options && !abbreviated && ls_option_takes_foreign(command); row++) {
        for (const char *at = row->options; ls_option_name_next(row, &at, &known);)
            ls_suggestion_consider(&best, known.arity == LS_ARITY_NONE ? positive : typed,
                                   known.name);
    }
    if (!*best.name)
        return ls_fail(err, LS_ERR_OPTION, "unknown option --%s; see lockstep %s --help", typed,
                       ls_command_table[command].name);
    find_plain(best.name, &known);
    return ls_fail(err, LS_ERR_OPTION, "unknown option --%s; did you mean --%s%s?", typed,
                   positive != typed && known.arity == LS_ARITY_NONE ? "no-" : "", best.name);
}

static ls_status refuse_misplaced(const char *name, const ls_option_row *row, ls_command_id given,
                                  ls_error *err)
{
    char users[256] = "";
    size_t size = 0;
    for (ls_command_id command = 0; command < LS_CMD_COUNT; command++) {
        if (ls_option_applies(row, command))
            size += snprintf(users + size, sizeof users - size, "%s%s", size ? ", " : "",
                             ls_command_table[command].name);
    }
    return ls_fail(err, LS_ERR_OPTION, "--%s does not apply to %s, only to %s; leave it out", name,
                   ls_command_table[given].name, users);
}

ls_status ls_option_name_resolve(const char *typed, ls_command_id command, ls_option_name *out,
                                 ls_error *err)
{
    if (!ls_option_name_find(typed, out))
        return refuse_unknown(typed, command, err);
    const ls_option_row *row = out->row ? out->row : ls_option_row_find("model");
    return ls_option_applies(row, command) ? LS_OK : refuse_misplaced(out->name, row, command, err);
}
