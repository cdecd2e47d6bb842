#include "coordinator/jinja/values/sequence.h"

bool jinja_is_counted(jinja_value value)
{
    return value.kind >= JINJA_LIST && value.kind <= JINJA_RANGE;
}

/* Unsigned, because a product may overflow on the way to a sum that fits. */
static int64_t range_at(const jinja_range *range, int64_t index)
{
    return (uint64_t)range->start + (uint64_t)range->step * index;
}

jinja_value jinja_at(jinja_value counted, size_t index)
{
    switch (counted.kind) {
    case JINJA_DICT:
    case JINJA_KEYS:
        return counted.items[2 * index];
    case JINJA_VALUES:
        return counted.items[2 * index + 1];
    case JINJA_ITEMS:
        return jinja_collection(JINJA_TUPLE, counted.items + 2 * index, 2);
    case JINJA_RANGE:
        return jinja_integer(range_at(counted.range, index));
    default:
        return counted.items[index];
    }
}

size_t jinja_length(jinja_run *run, jinja_value value)
{
    if (jinja_is_counted(value))
        return value.count;
    if (value.kind == JINJA_STRING)
        return jinja_text_length(run, value.text);
    if (value.kind == JINJA_OBJECT && value.object->class->length)
        return value.object->class->length(run, value.object);
    if (value.kind != JINJA_UNDEFINED)
        jinja_fail_type(run, "something with a length", value);
    return 0;
}

bool jinja_is_iterable(jinja_value value)
{
    return jinja_is_counted(value) || value.kind == JINJA_STRING || value.kind == JINJA_UNDEFINED ||
           (value.kind == JINJA_OBJECT && value.object->class->next);
}

jinja_iterator jinja_iterate(jinja_run *run, jinja_value value)
{
    if (!jinja_is_iterable(value))
        jinja_fail_type(run, "something to loop over", value);
    return (jinja_iterator){.run = run, .source = value};
}

bool jinja_next(jinja_iterator *iterator, jinja_value *item)
{
    const jinja_value *source = &iterator->source;
    jinja_enter(iterator->run);
    *item = jinja_absent();
    if (source->kind == JINJA_OBJECT) {
        *item = source->object->class->next(iterator->run, source->object);
    } else if (source->kind == JINJA_STRING && iterator->at < source->text.size) {
        size_t begin = iterator->at;
        jinja_text_next(source->text, &iterator->at);
        *item = jinja_string(jinja_text_part(source->text, begin, iterator->at));
    } else if (jinja_is_counted(*source) && iterator->at < source->count) {
        *item = jinja_at(*source, iterator->at++);
    }
    jinja_leave(iterator->run);
    return item->kind != JINJA_ABSENT;
}

jinja_value jinja_to_list(jinja_run *run, jinja_value value)
{
    if (jinja_is_array(value))
        return jinja_collection(JINJA_LIST, value.items, value.count);
    jinja_builder list = {.run = run};
    jinja_iterator items = jinja_iterate(run, value);
    for (jinja_value item; jinja_next(&items, &item);)
        jinja_append(&list, item);
    return jinja_built(&list, JINJA_LIST);
}

const jinja_value *jinja_unpack(jinja_run *run, jinja_value value, size_t count)
{
    jinja_value list = jinja_to_list(run, value);
    if (list.count != count)
        jinja_fail(run, "expected %zu values to unpack, not %zu", count, list.count);
    return list.items;
}

typedef struct generator {
    jinja_object object;
    jinja_iterator items;
} generator;

static jinja_value generator_next(jinja_run *run, jinja_object *self)
{
    (void)run;
    jinja_value item;
    jinja_next(&((generator *)self)->items, &item);
    return item;
}

jinja_value jinja_generator(jinja_run *run, jinja_value value)
{
    static const jinja_class class = {.name = "generator", .next = generator_next};
    generator *self = JINJA_NEW(run, generator, 1);
    *self = (generator){{&class}, jinja_iterate(run, value)};
    return jinja_object_value(&self->object);
}

static size_t range_count(jinja_range range)
{
    if (range.step > 0 ? range.start >= range.stop : range.start <= range.stop)
        return 0;
    uint64_t start = range.start, stop = range.stop, step = range.step;
    return range.step > 0 ? (stop - start - 1) / step + 1 : (start - stop - 1) / -step + 1;
}

static jinja_value counted_range(jinja_run *run, jinja_range range, size_t count)
{
    jinja_range *kept = JINJA_NEW(run, jinja_range, 1);
    *kept = range;
    return (jinja_value){.kind = JINJA_RANGE, .range = kept, .count = count};
}

jinja_value jinja_make_range(jinja_run *run, jinja_range range)
{
    if (range.step == 0)
        jinja_fail(run, "the step of a range cannot be 0");
    return counted_range(run, range, range_count(range));
}

static bool is_indexed(jinja_value value)
{
    return value.kind == JINJA_STRING || value.kind == JINJA_RANGE || jinja_is_array(value);
}

static jinja_value substring(jinja_run *run, jinja_value string, size_t first, size_t count)
{
    jinja_text rest = jinja_text_from(string.text, jinja_text_position(run, string.text, first));
    rest.size = jinja_text_position(run, rest, count);
    return jinja_string_like(string, rest);
}

jinja_value jinja_index(jinja_run *run, jinja_value value, int64_t index)
{
    if (!is_indexed(value))
        return jinja_absent();
    int64_t length = jinja_length(run, value);
    if (index < 0)
        index += length;
    if (index < 0 || index >= length)
        return jinja_absent();
    return value.kind == JINJA_STRING ? substring(run, value, index, 1) : jinja_at(value, index);
}

static int64_t slice_bound(jinja_run *run, jinja_value bound, int64_t fallback, int64_t length,
                           bool backward)
{
    if (jinja_is_nothing(bound))
        return fallback;
    int64_t index = jinja_as_integer(run, bound);
    if (index < 0)
        return LS_MAX(index + length, backward ? -1 : 0);
    return LS_MIN(index, backward ? length - 1 : length);
}

static jinja_value strided_string(jinja_run *run, jinja_value string, jinja_range indices,
                                  size_t length)
{
    jinja_spend(run, length);
    uint32_t *starts = JINJA_NEW(run, uint32_t, length + 1);
    for (size_t i = 0, at = 0; i < length; starts[++i] = at)
        jinja_text_next(string.text, &at);
    jinja_writer out = {.run = run};
    for (size_t i = 0, count = range_count(indices); i < count; i++) {
        const uint32_t *start = starts + range_at(&indices, i);
        jinja_write(&out, jinja_text_part(string.text, start[0], start[1]));
    }
    return jinja_string_like(string, jinja_written(&out));
}

jinja_value jinja_slice(jinja_run *run, jinja_value value, jinja_value start, jinja_value stop,
                        jinja_value step)
{
    if (!is_indexed(value))
        jinja_fail_type(run, "a string or a list to slice", value);
    int64_t length = jinja_length(run, value);
    jinja_range indices = {.step = jinja_is_nothing(step) ? 1 : jinja_as_integer(run, step)};
    if (indices.step == 0)
        jinja_fail(run, "the step of a slice cannot be 0");
    bool backward = indices.step < 0;
    indices.start = slice_bound(run, start, backward ? length - 1 : 0, length, backward);
    indices.stop = slice_bound(run, stop, backward ? -1 : length, length, backward);
    size_t count = range_count(indices);

    if (value.kind == JINJA_RANGE) {
        jinja_range range = {range_at(value.range, indices.start),
                             range_at(value.range, indices.stop),
                             (uint64_t)value.range->step * indices.step};
        return counted_range(run, range, count);
    }
    if (value.kind == JINJA_STRING)
        return indices.step == 1 ? substring(run, value, indices.start, count)
                                 : strided_string(run, value, indices, length);
    if (indices.step == 1)
        return jinja_collection(value.kind, value.items + indices.start, count);
    jinja_value *items = JINJA_NEW(run, jinja_value, count);
    for (size_t i = 0; i < count; i++)
        items[i] = value.items[range_at(&indices, i)];
    return jinja_collection(value.kind, items, count);
}
