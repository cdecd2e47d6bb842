#include "coordinator/text/stages/steps.h"

#include <string.h>

/* NFKD makes 11 bytes of one at worst, and the byte-level alphabet two of each. */
enum {
    GROWTH_MAX = 32,
    GROWTH_ALLOWANCE = 1024
};

ls_status ls_steps_add(ls_steps *self, ls_step step, ls_error *err)
{
    if (self->count == LS_STEPS_MAX)
        return ls_fail(err, LS_ERR_CHECKPOINT, "a sequence of over %d steps is not supported",
                       LS_STEPS_MAX);
    struct ls_compiled_step *added = &self->items[self->count];
    if (step.kind == LS_STEP_REPLACE || step.kind == LS_STEP_SPLIT)
        LS_TRY(ls_pattern_compile(step.pattern, step.literal, &added->pattern, err));
    ls_buffer_append(&added->text, step.text.data, step.text.size);
    step.text = step.pattern = (ls_slice){0};
    added->step = step;
    self->count++;
    return LS_OK;
}

void ls_steps_free(ls_steps *self)
{
    for (int i = 0; i < self->count; i++) {
        ls_buffer_free(&self->items[i].text);
        ls_pattern_destroy(&self->items[i].pattern);
    }
    self->count = 0;
}

static ls_status run_from(ls_steps_runner *runner, int index, ls_piece piece, ls_error *err);

static ls_status check_cursor(const ls_pattern_cursor *cursor, ls_error *err)
{
    if (cursor->failed)
        return ls_fail(err, LS_ERR_INPUT,
                       "the tokenizer's regular expression takes too much work on this text; "
                       "break up its longest run of similar characters");
    return LS_OK;
}

static ls_status replace(ls_steps_runner *runner, int index, ls_piece *piece, ls_error *err)
{
    const struct ls_compiled_step *item = &runner->steps->items[index];
    ls_pattern_cursor *cursor = &runner->cursors[index];
    ls_buffer *out = &runner->rewritten[index];
    ls_pattern_cursor_begin(cursor, item->pattern, piece->text);
    while (out->size <= runner->size_max && ls_pattern_cursor_next(cursor)) {
        ls_slice part = ls_slice_part(piece->text, cursor->start, cursor->end);
        if (cursor->is_match) {
            /* The reference places a replacement at the last character that it replaces. */
            if (cursor->start == 0 && part.size > 0 &&
                (item->text.size == 0 || part.size > ls_utf8_size(part.data[0])))
                piece->first = false;
            part = ls_slice_of(&item->text);
        }
        ls_buffer_append(out, part.data, part.size);
    }
    return check_cursor(cursor, err);
}

static bool joins(ls_split_behavior behavior, bool after_match, bool is_match)
{
    return (behavior == LS_SPLIT_CONTIGUOUS && is_match == after_match) ||
           (behavior == LS_SPLIT_MERGED_WITH_PREVIOUS && is_match && !after_match) ||
           (behavior == LS_SPLIT_MERGED_WITH_NEXT && after_match && !is_match);
}

static ls_status pass_part(ls_steps_runner *runner, int index, ls_piece whole, size_t start,
                           size_t end, ls_error *err)
{
    ls_piece part = {ls_slice_part(whole.text, start, end), whole.first && start == 0};
    return run_from(runner, index + 1, part, err);
}

static ls_status split(ls_steps_runner *runner, int index, ls_piece piece, ls_error *err)
{
    const struct ls_compiled_step *item = &runner->steps->items[index];
    ls_split_behavior behavior = item->step.behavior;
    ls_pattern_cursor *cursor = &runner->cursors[index];
    size_t start = 0; /* Of the piece being gathered. */
    bool after_match = false;
    for (ls_pattern_cursor_begin(cursor, item->pattern, piece.text);
         ls_pattern_cursor_next(cursor);) {
        bool is_match = cursor->is_match != item->step.invert;
        if (!joins(behavior, after_match, is_match)) {
            LS_TRY(pass_part(runner, index, piece, start, cursor->start, err));
            start = behavior == LS_SPLIT_REMOVED && is_match ? cursor->end : cursor->start;
        }
        after_match = is_match;
    }
    LS_TRY(check_cursor(cursor, err));
    return pass_part(runner, index, piece, start, piece.text.size, err);
}

static bool needs_prefix(const struct ls_compiled_step *item, ls_piece piece)
{
    if (item->step.kind == LS_STEP_PREPEND)
        return true;
    if (item->step.kind == LS_STEP_ENSURE_FIRST && !piece.first)
        return false;
    return piece.text.size < item->text.size ||
           memcmp(piece.text.data, item->text.data, item->text.size) != 0;
}

static ls_status run_from(ls_steps_runner *runner, int index, ls_piece piece, ls_error *err)
{
    for (; index < runner->steps->count && piece.text.size > 0; index++) {
        const struct ls_compiled_step *item = &runner->steps->items[index];
        ls_buffer *out = &runner->rewritten[index];
        ls_buffer_truncate(out, 0);
        switch (item->step.kind) {
        case LS_STEP_SPLIT:
            return split(runner, index, piece, err);
        case LS_STEP_NORMALIZE:
            ls_unicode_normalize(piece.text, item->step.form, out);
            break;
        case LS_STEP_REPLACE:
            LS_TRY(replace(runner, index, &piece, err));
            break;
        case LS_STEP_PREPEND:
        case LS_STEP_ENSURE:
        case LS_STEP_ENSURE_FIRST:
            if (!needs_prefix(item, piece))
                continue;
            ls_buffer_append(out, item->text.data, item->text.size);
            ls_buffer_append(out, piece.text.data, piece.text.size);
            break;
        case LS_STEP_SPELL_BYTES:
            ls_byte_level_spell(piece.text, out);
            break;
        }
        if (out->size > runner->size_max)
            return ls_fail(err, LS_ERR_INPUT,
                           "the tokenizer's rules grow this text past %zu bytes; shorten it",
                           runner->size_max);
        piece.text = ls_slice_of(out);
    }
    return piece.text.size > 0 ? runner->receive(runner->context, piece, err) : LS_OK;
}

ls_status ls_steps_run(ls_steps_runner *runner, ls_piece piece, ls_error *err)
{
    runner->size_max = LS_MIN(GROWTH_MAX * piece.text.size + GROWTH_ALLOWANCE, LS_PIECE_BYTES_MAX);
    if (piece.text.size > runner->size_max)
        return ls_fail(err, LS_ERR_INPUT, "the text is over %d bytes; split it",
                       LS_PIECE_BYTES_MAX);
    return run_from(runner, 0, piece, err);
}

void ls_steps_runner_free(ls_steps_runner *runner)
{
    for (int i = 0; i < runner->steps->count; i++) {
        ls_buffer_free(&runner->rewritten[i]);
        ls_pattern_cursor_free(&runner->cursors[i]);
    }
}

static ls_status append_piece(void *out, ls_piece piece, ls_error *err)
{
    (void)err;
    ls_buffer_append(out, piece.text.data, piece.text.size);
    return LS_OK;
}

ls_status ls_steps_rewrite(ls_steps_runner *runner, ls_slice text, ls_buffer *out, ls_error *err)
{
    ls_buffer_truncate(out, 0);
    runner->receive = append_piece;
    runner->context = out;
    return ls_steps_run(runner, (ls_piece){.text = text}, err);
}
