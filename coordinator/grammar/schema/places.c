/* Places within a schema, and the references between them. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/grammar/schema/formula.h"

/* Without the fragment. */
static const char *join_uri(compiler *c, const char *base, const char *reference)
{
    int size = strcspn(reference, "#"), kept = 0;
    if (size == 0)
        return base;
    run_spend(c->run, (strlen(base) + size) / 16);
    const char *host = strstr(base, "://"), *slash = strrchr(base, '/');
    int origin = host ? host + 3 + strcspn(host + 3, "/") - base : 0;
    if (reference[strcspn(reference, ":/#")] != ':')
        kept = reference[0] == '/' ? origin : LS_MAX(slash ? slash + 1 - base : 0, origin);
    for (; strncmp(reference, "./", 2) == 0; size -= 2)
        reference += 2;
    bool lacks_slash = kept > 0 && kept == origin && reference[0] != '/';
    return run_format(c->run, "%.*s%s%.*s", kept, base, lacks_slash ? "/" : "", size, reference);
}

static const char *id_of(const compiler *c, const json_t *schema)
{
    if (c->draft <= 7 && json_object_get(schema, "$ref"))
        return NULL;
    return json_string_value(json_object_get(schema, c->draft == 4 ? "id" : "$id"));
}

static const place *add_place(compiler *c, place at)
{
    const char *id = id_of(c, at.json);
    at.base = join_uri(c, at.parent ? at.parent->base : "", id ? id : "");
    run_spend(c->run, 1);
    return memcpy(RUN_NEW(c->run, place, 1), &at, sizeof(at));
}

const place *place_root(compiler *c, const json_t *schema)
{
    const char *dialect = json_string_value(json_object_get(schema, "$schema"));
    const char *draft = dialect ? strstr(dialect, "draft-0") : NULL;
    c->draft = draft ? draft[7] - '0' : dialect && strstr(dialect, "2019-09") ? 2019 : 2020;
    c->root = add_place(c, (place){.json = schema});
    if (c->draft < 4)
        place_fail(c, place_member(c, c->root, "$schema"),
                   "drafts before the fourth are not supported; convert the schema to a later one");
    return c->root;
}

const place *place_member(compiler *c, const place *parent, const char *key)
{
    const json_t *json = json_object_get(parent->json, key);
    return json ? add_place(c, (place){json, parent, .key = key}) : NULL;
}

const place *place_item(compiler *c, const place *parent, size_t index)
{
    const json_t *json = json_array_get(parent->json, index);
    return json ? add_place(c, (place){json, parent, .index = index}) : NULL;
}

const char *place_path(compiler *c, const place *at)
{
    const char *path = "";
    for (; at->parent && strlen(path) < 160; at = at->parent)
        path = at->key ? run_format(c->run, "/%.60s%s", at->key, path)
                       : run_format(c->run, "/%zu%s", at->index, path);
    return run_format(c->run, "%s%s", at->parent ? "#/..." : "#", path);
}

void place_fail(compiler *c, const place *keyword, const char *problem)
{
    run_fail(c->run, "\"%.60s\" at %s: %s", keyword->key, place_path(c, keyword->parent), problem);
}

/* The index in `resources` of a URI, with the name of an anchor or with "". */
static int32_t ask_resource(compiler *c, const char *uri, const char *anchor)
{
    return ask(c, ASK_RESOURCE, word_of(c, (ls_slice){uri, strlen(uri)}),
               word_of(c, (ls_slice){anchor, strlen(anchor)}), 0);
}

static void add_resource(compiler *c, const place *at, const char *anchor)
{
    int32_t asked = anchor ? ask_resource(c, at->base, anchor) : -1;
    if (asked >= 0 && ANSWER(c, asked) == UNANSWERED) {
        ANSWER(c, asked) = c->resources.count;
        RUN_PUSH(c->run, &c->resources, at);
    }
}

static bool is_one_of(const char *key, const char *const *names)
{
    while (*names && strcmp(*names, key) != 0)
        names++;
    return *names;
}

/* `named`: the keys here are the user's names, not keywords. */
static void index_resources(compiler *c, const place *at, bool named)
{
    static const char *const data[] = {"const", "enum", "default", "examples", NULL};
    static const char *const maps[] = {"properties",  "patternProperties", "$defs",
                                       "definitions", "dependentSchemas",  NULL};
    run_enter(c->run);
    const char *id = id_of(c, at->json), *key;
    if (id || !at->parent)
        add_resource(c, at, id && strchr(id, '#') ? strchr(id, '#') + 1 : "");
    add_resource(c, at, json_string_value(json_object_get(at->json, "$anchor")));
    add_resource(c, at, json_string_value(json_object_get(at->json, "$dynamicAnchor")));
    json_t *value;
    json_object_foreach((json_t *)at->json, key,
                        value) if ((json_is_object(value) || json_is_array(value)) &&
                                   (named || !is_one_of(key, data)))
        index_resources(c, add_place(c, (place){value, at, .key = key}),
                        !named && is_one_of(key, maps));
    for (size_t i = 0; i < json_array_size(at->json); i++)
        index_resources(c, place_item(c, at, i), false);
    run_leave(c->run);
}

static const place *find_resource(compiler *c, const char *uri, const char *anchor)
{
    if (!*anchor && strcmp(uri, c->root->base) == 0)
        return c->root;
    if (!c->indexed)
        index_resources(c, c->root, false);
    c->indexed = true;
    int32_t asked = ask_resource(c, uri, anchor);
    return ANSWER(c, asked) == UNANSWERED ? NULL : c->resources.at[ANSWER(c, asked)];
}

static const char *decode_percents(compiler *c, const char *text)
{
    char *decoded = RUN_NEW(c->run, char, strlen(text) + 1);
    for (char *out = decoded; *text; text++) {
        bool escaped = *text == '%' && isxdigit((uint8_t)text[1]) && isxdigit((uint8_t)text[2]);
        *out++ = escaped ? strtol((char[]){text[1], text[2], 0}, NULL, 16) : *text;
        text += escaped ? 2 : 0;
    }
    return decoded;
}

static const place *follow_pointer(compiler *c, const place *at, const char *pointer)
{
    while (at && *pointer++ == '/') {
        char *key = RUN_NEW(c->run, char, strcspn(pointer, "/") + 1), *end;
        for (end = key; *pointer && *pointer != '/'; pointer++) {
            bool escaped = *pointer == '~' && (pointer[1] == '0' || pointer[1] == '1');
            *end++ = escaped ? "~/"[*++pointer - '0'] : *pointer;
        }
        size_t index = strtoul(key, &end, 10);
        at = json_is_array(at->json) && *key && !*end ? place_item(c, at, index)
                                                      : place_member(c, at, key);
    }
    return at;
}

int32_t place_resolve(compiler *c, const place *reference)
{
    const char *text = json_string_value(reference->json);
    if (!text)
        place_fail(c, reference, "it is not a string; write it as \"#/$defs/name\"");
    const char *uri = join_uri(c, reference->base, text), *hash = strchr(text, '#');
    const char *fragment = decode_percents(c, hash ? hash + 1 : "");
    bool is_pointer = *fragment == '/';
    const place *target = find_resource(c, uri, is_pointer ? "" : fragment);
    if (is_pointer)
        target = follow_pointer(c, target, fragment);
    /* Generators give every subschema an id, and still mean the root by "#". */
    if (!target && is_pointer && hash == text)
        target = follow_pointer(c, c->root, fragment);
    if (!target)
        place_fail(c, reference,
                   run_format(c->run,
                              "%.120s is not in this schema, and nothing is fetched; copy what it "
                              "names into $defs",
                              text));
    uint64_t address = (uintptr_t)target->json;
    int32_t asked = ask(c, ASK_TARGET, address >> 32, address & UINT32_MAX, 0);
    if (ANSWER(c, asked) == UNANSWERED) {
        ANSWER(c, asked) = c->targets.count;
        RUN_PUSH(c->run, &c->targets, target);
    }
    return ANSWER(c, asked);
}
