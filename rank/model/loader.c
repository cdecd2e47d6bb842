#include "rank/model/loader.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/memory.h"
#include "common/random.h"
#include "rank/model/transfer.h"

/* A weight, and the loads that make it. */
typedef struct entry {
    ls_weight *weight;
    size_t offset;
    ls_matrix *matrices; /* NULL unless it is stacked. */
    size_t first_load, load_count;
} entry;

/* The held modules of an ls_stack, expert after expert. */
typedef struct modules {
    ls_stack stack;
    int count;
    ls_module *items;
    const char *suffix; /* Of vectors; NULL for matrices. */
    bool presorted;     /* As for ls_part_cut. */
} modules;

static void *keep(ls_loader *self, void *memory)
{
    ls_buffer_append(&self->owned, &memory, sizeof memory);
    return memory;
}

static size_t reserve(ls_loader *self, size_t size)
{
    size_t offset = self->size;
    self->size += LS_ROUND_UP(size, LS_ALIGNMENT);
    return offset;
}

ls_segment ls_segment_of_expert(ls_segment segment, int32_t expert)
{
    ls_segment named = segment;
    const char *star = strchr(segment.module, '*');
    if (star)
        snprintf(named.module, sizeof named.module, "%.*s%d%s", (int)(star - segment.module),
                 segment.module, expert, star + 1);
    return named;
}

/* Equal orders within a stack become one, so that kernels can tell by the pointer. */
static void share_order(ls_loader *self, ls_module *stack, int index)
{
    ls_module *module = &stack[index];
    if (!module->order)
        return;
    for (int i = 0; i < index; i++) {
        if (stack[i].order && memcmp(stack[i].order, module->order,
                                     module->matrix.inputs * sizeof *module->order) == 0) {
            free(module->order);
            module->order = stack[i].order;
            return;
        }
    }
    keep(self, module->order);
}

/* Release the items with free(). They are meaningless if the loader has failed. */
static modules describe(ls_loader *self, ls_stack stack, const char *suffix)
{
    if (stack.expert_count == 0)
        stack.held = (ls_range){0, 1};
    modules out = {.stack = stack, .count = stack.held.count * stack.count, .suffix = suffix};
    out.items = LS_NEW(ls_module, out.count);
    for (int32_t expert = 0; expert < LS_MAX(stack.expert_count, 1); expert++) {
        int32_t place = expert - stack.held.first;
        bool held = place >= 0 && place < stack.held.count;
        for (int i = 0; i < stack.count && self->failure.status == LS_OK; i++) {
            ls_segment segment = ls_segment_of_expert(stack.segments[i], expert);
            ls_module foreign = {0};
            ls_module *module = held ? &out.items[place * stack.count + i] : &foreign;
            if (suffix)
                ls_module_describe_vector(&self->source, &segment, suffix, module, &self->failure);
            else if (held || self->source.tensors)
                ls_module_describe(&self->source, &segment, module, &self->failure);
            if (held)
                share_order(self, module - i, i);
            free(foreign.order);
        }
    }
    return out;
}

static ls_dtype plain_dtype(const ls_loader *self, const modules *all)
{
    const ls_weight_source *source = &self->source;
    const ls_matrix *seen = NULL;
    for (int i = 0; source->any_weight_dtype && !all->suffix && i < all->count; i++) {
        const ls_matrix *matrix = &all->items[i].matrix;
        if (matrix->coding != LS_CODING_DENSE)
            continue;
        if (seen && seen->dtype != matrix->dtype)
            return LS_F32; /* Only float32 holds a mixture exactly. */
        seen = matrix;
    }
    return seen ? seen->dtype : source->activations;
}

static void place_plain(ls_loader *self, entry *added, ls_load *loads)
{
    size_t size = 0;
    for (size_t i = 0; i < added->load_count; i++) {
        loads[i].data_at = self->size + size;
        size += ls_matrix_bytes(&loads[i].part.matrix);
    }
    added->offset = reserve(self, size);
}

static void place_map(ls_loader *self, ls_load *stack, int index)
{
    ls_load *load = &stack[index];
    for (int i = 0; i < index; i++) {
        if (ls_part_shares_map(&load->part, &stack[i].part)) {
            load->map_at = stack[i].map_at;
            return;
        }
    }
    load->writes_map = true;
    load->map_at = reserve(self, load->part.matrix.inputs * sizeof(int32_t));
}

static void place_stacked(ls_loader *self, entry *added, ls_load *loads, int stack_size)
{
    static const int32_t map_to_come; /* Scratch is sized by whether there is one. */
    added->matrices = keep(self, LS_NEW(ls_matrix, added->load_count));
    added->offset = reserve(self, added->load_count * sizeof(ls_matrix));
    for (size_t i = 0; i < added->load_count; i++) {
        const ls_part *part = &loads[i].part;
        added->matrices[i] = part->matrix;
        if (part->mapped) {
            added->matrices[i].map = &map_to_come;
            place_map(self, loads + i - i % stack_size, (int)(i % stack_size));
        }
        loads[i].books_at = reserve(self, ls_part_books_bytes(part));
        loads[i].data_at = reserve(self, ls_matrix_bytes(&part->matrix));
    }
    added->weight->layout = LS_LAYOUT_STACKED;
    added->weight->matrices = added->matrices;
    added->weight->stack_size = stack_size;
}

/* If reader is not NULL, each stack's outputs take the order of that expert's inputs there. */
static void add_entry(ls_loader *self, const modules *all, const modules *reader, ls_weight *out)
{
    *out = (ls_weight){0};
    size_t number = self->listed++;
    if (self->failure.status != LS_OK || self->skipping)
        return;
    const ls_stack *stack = &all->stack;
    entry added = {
        .weight = out, .first_load = self->loads.size / sizeof(ls_load), .load_count = all->count};
    ls_load *loads = ls_buffer_extend(&self->loads, all->count * sizeof *loads);
    bool stacked = stack->expert_count > 0;
    out->dtype = plain_dtype(self, all);
    out->inputs = all->suffix ? 1 : stack->segments[0].input_part.count;
    for (int i = 0; i < stack->count; i++)
        out->outputs += stack->segments[i].output_part.count;

    for (int i = 0; i < all->count; i++) {
        ls_segment segment = stack->segments[i % stack->count];
        if (all->suffix)
            segment.input_part = (ls_range){0, 1};
        /* Ranks that hold the same part of a tensor make up the same values. */
        uint64_t seed = ls_random(ls_random(number, i), (uint64_t)segment.output_part.first << 32 |
                                                            segment.input_part.first);
        loads[i] =
            (ls_load){.part = ls_part_cut(&all->items[i], &segment, all->presorted, out->dtype),
                      .dummy_seed = seed,
                      .dummy_mean = all->suffix && strcmp(all->suffix, "weight") == 0};
        loads[i].part.output_order = reader ? reader->items[i / stack->count].order : NULL;
        stacked |= loads[i].part.matrix.coding != LS_CODING_DENSE;
        out->inputs = loads[i].part.width;
    }
    if (stacked)
        place_stacked(self, &added, loads, stack->count);
    else
        place_plain(self, &added, loads);
    ls_buffer_append(&self->entries, &added, sizeof added);
}

bool ls_loader_list_matrix(ls_loader *self, ls_stack stack, ls_weight *out)
{
    modules all = describe(self, stack, NULL);
    add_entry(self, &all, NULL, out);
    bool reordered = all.count > 0 && all.items[0].order;
    free(all.items);
    if (stack.segments[0].role == LS_ROLE_EMBEDDING && out->matrices && out->matrices[0].map)
        ls_error_record(&self->failure, LS_ERR_CHECKPOINT,
                        "%s is an embedding whose inputs are reordered or in groups that are no "
                        "multiple of 16, which is not supported; leave it unquantized",
                        stack.segments[0].module);
    return reordered;
}

void ls_loader_list_mlp(ls_loader *self, ls_stack up, ls_stack down, ls_weight *up_out,
                        ls_weight *up_bias, ls_weight *down_out)
{
    modules first = describe(self, up, NULL), second = describe(self, down, NULL);
    add_entry(self, &first, &second, up_out);
    if (up_bias) {
        modules biases = describe(self, up, "bias");
        add_entry(self, &biases, &second, up_bias);
        free(biases.items);
    }
    second.presorted = true;
    add_entry(self, &second, NULL, down_out);
    free(first.items);
    free(second.items);
}

void ls_loader_list_vector(ls_loader *self, const char *suffix, const ls_segment *segments,
                           int count, ls_weight *out)
{
    modules all = describe(self, (ls_stack){.segments = segments, .count = count}, suffix);
    add_entry(self, &all, NULL, out);
    free(all.items);
}

static ls_status point_into(const entry *it, const ls_load *loads, ls_backend backend, char *memory,
                            ls_error *err)
{
    it->weight->data = memory + it->offset;
    if (!it->matrices || it->load_count == 0)
        return LS_OK;
    for (size_t i = 0; i < it->load_count; i++) {
        const ls_load *load = &loads[it->first_load + i];
        ls_matrix *matrix = &it->matrices[i];
        matrix->data = memory + load->data_at;
        matrix->map = load->part.mapped ? (const int32_t *)(memory + load->map_at) : NULL;
        matrix->books = matrix->coding == LS_CODING_CODEBOOK ? memory + load->books_at : NULL;
    }
    return backend.ops->upload(backend.context, it->weight->data, it->matrices,
                               it->load_count * sizeof *it->matrices, err);
}

ls_status ls_loader_run(ls_loader *self, ls_backend backend, void *memory, ls_progress *progress,
                        ls_error *err)
{
    const entry *entries = (const entry *)self->entries.data;
    const ls_load *loads = (const ls_load *)self->loads.data;
    for (size_t i = 0; i < self->entries.size / sizeof *entries; i++)
        LS_TRY(point_into(&entries[i], loads, backend, memory, err));
    LS_TRY(ls_transfer(loads, self->loads.size / sizeof *loads, self->source.tensors, backend,
                       memory, progress, err));
    ls_buffer_free(&self->entries);
    ls_buffer_free(&self->loads);
    return LS_OK;
}

void ls_loader_free(ls_loader *self)
{
    for (size_t i = 0; i < self->owned.size / sizeof(void *); i++)
        free(((void **)self->owned.data)[i]);
    ls_buffer_free(&self->entries);
    ls_buffer_free(&self->loads);
    ls_buffer_free(&self->owned);
}
