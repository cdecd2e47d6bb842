/* The bytes are a header of counts, then each array in turn, little-endian and unpadded. */
#include "common/plan.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#define PLAN_MAGIC 0x4E4C504Cu   /* "LPLN" */
#define MASKS_MAGIC 0x4B534D4Cu  /* "LMSK" */
#define RESULT_MAGIC 0x5345524Cu /* "LRES" */

typedef struct plan_header {
    uint32_t magic, version;
    uint64_t step;
    int32_t reserved, bucket;
    int32_t admissions, releases, rows, commands, tokens, blocks, rules, adapters;
} plan_header;

typedef struct masks_header {
    uint32_t magic, version;
    uint64_t step;
    int32_t outputs, masks;
} masks_header;

typedef struct result_header {
    uint32_t magic, version;
    uint64_t step;
    int32_t rows, outputs, alternatives, proposals;
    uint16_t adapter_state, refusal_bytes;
    int32_t reserved;
} result_header;

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "plans are little-endian");
static_assert(sizeof(plan_header) == 56 && sizeof(ls_admission) == 192 && sizeof(ls_row) == 68 &&
                  sizeof(ls_command) == 16 && sizeof(ls_output) == 20,
              "a changed layout needs a new LS_PLAN_VERSION");

int ls_bucket_for(int tokens, const ls_capacity *capacity)
{
    /* Products cost the same up to a tensor-core tile, and padding rows skip attention. */
    int bucket = tokens <= 2     ? tokens
                 : tokens <= 4   ? 4
                 : tokens <= 32  ? LS_ROUND_UP(tokens, 8)
                 : tokens <= 128 ? LS_ROUND_UP(tokens, 16)
                 : tokens <= 512 ? LS_ROUND_UP(tokens, 32)
                                 : LS_ROUND_UP(tokens, 128);
    return LS_MIN(bucket, LS_MIN(ls_step_samples(capacity), capacity->step_tokens));
}

int ls_plan_bucket(const ls_row *rows, int row_count, const ls_capacity *capacity)
{
    int tokens = 0;
    for (int i = 0; i < row_count; i++) {
        if (!ls_row_is_short(&rows[i]) || !rows[i].sample)
            return 0;
        tokens += rows[i].token_count;
    }
    return tokens > 0 ? ls_bucket_for(tokens, capacity) : 0;
}

#define APPEND(out, array, count) ls_buffer_append(out, array, (size_t)(count) * sizeof *(array))

void ls_plan_encode(const ls_plan *plan, ls_buffer *out)
{
    plan_header header = {.magic = PLAN_MAGIC,
                          .version = LS_PLAN_VERSION,
                          .step = plan->step,
                          .bucket = plan->bucket,
                          .admissions = plan->admission_count,
                          .releases = plan->release_count,
                          .rows = plan->row_count,
                          .commands = plan->command_count,
                          .tokens = plan->token_count,
                          .blocks = plan->block_count,
                          .rules = plan->rule_count,
                          .adapters = plan->adapter != NULL};
    size_t words =
        (size_t)plan->release_count + plan->token_count + plan->block_count + plan->rule_count;
    ls_buffer_reserve(out, sizeof header + plan->admission_count * sizeof(ls_admission) +
                               plan->row_count * sizeof(ls_row) +
                               plan->command_count * sizeof(ls_command) + words * sizeof(int32_t));
    APPEND(out, &header, 1);
    APPEND(out, plan->admissions, plan->admission_count);
    APPEND(out, plan->releases, plan->release_count);
    APPEND(out, plan->rows, plan->row_count);
    APPEND(out, plan->commands, plan->command_count);
    APPEND(out, plan->tokens, plan->token_count);
    APPEND(out, plan->blocks, plan->block_count);
    APPEND(out, plan->rules, plan->rule_count);
    APPEND(out, plan->adapter, header.adapters);
}

void ls_masks_encode(const ls_masks *masks, const ls_capacity *capacity, ls_buffer *out)
{
    masks_header header = {.magic = MASKS_MAGIC,
                           .version = LS_PLAN_VERSION,
                           .step = masks->step,
                           .outputs = masks->output_count,
                           .masks = masks->mask_count};
    APPEND(out, &header, 1);
    APPEND(out, masks->outputs, masks->output_count);
    APPEND(out, masks->masks, (size_t)masks->mask_count * ls_set_words(capacity->vocabulary));
}

void ls_result_encode(const ls_result *result, ls_buffer *out)
{
    result_header header = {.magic = RESULT_MAGIC,
                            .version = LS_PLAN_VERSION,
                            .step = result->step,
                            .rows = result->row_count,
                            .outputs = result->output_count,
                            .alternatives = result->alternative_count,
                            .proposals = result->proposal_count,
                            .adapter_state = (uint16_t)result->adapter_state};
    if (result->adapter_refusal)
        header.refusal_bytes = (uint16_t)(strlen(result->adapter_refusal) + 1);
    APPEND(out, &header, 1);
    APPEND(out, result->row_outputs, result->row_count);
    APPEND(out, result->outputs, result->output_count);
    APPEND(out, result->alternatives, result->alternative_count);
    APPEND(out, result->proposals, result->proposal_count);
    APPEND(out, result->adapter_refusal, header.refusal_bytes);
}

typedef struct reader {
    const char *at;
    size_t left;
    bool overrun;
} reader;

static const void *take(reader *self, int32_t count, size_t size)
{
    const void *taken = self->at;
    if (count < 0 || (size_t)count * size > self->left) {
        self->overrun = true;
    } else {
        self->at += (size_t)count * size;
        self->left -= (size_t)count * size;
    }
    return taken;
}

static bool fits(int64_t first, int64_t count, int64_t size)
{
    return first >= 0 && count >= 0 && first + count <= size;
}

static bool all_below(const int32_t *values, int count, int32_t bound)
{
    for (int i = 0; i < count; i++) {
        if (!fits(values[i], 1, bound))
            return false;
    }
    return true;
}

static bool is_finite(const ls_sampling *it)
{
    const float all[] = {it->temperature,
                         it->top_p,
                         it->min_p,
                         it->repetition_penalty,
                         it->presence_penalty,
                         it->frequency_penalty,
                         it->top_a,
                         it->tfs,
                         it->typical_p,
                         it->eta_cutoff,
                         it->epsilon_cutoff,
                         it->nsigma,
                         it->dynatemp_min,
                         it->dynatemp_max,
                         it->dynatemp_exponent,
                         it->smoothing_factor,
                         it->smoothing_curve,
                         it->xtc_threshold,
                         it->xtc_probability,
                         it->mirostat_tau,
                         it->mirostat_eta,
                         it->dry_multiplier,
                         it->dry_base};
    for (size_t i = 0; i < LS_COUNT(all); i++) {
        if (!isfinite(all[i]))
            return false;
    }
    return true;
}

static bool admission_fits(const ls_admission *it, const ls_plan *plan, const ls_capacity *capacity)
{
    return fits(it->slot, 1, capacity->slots) &&
           fits(it->tokens.first, it->tokens.count, plan->token_count) &&
           it->tokens.count <= capacity->context_tokens && it->prompt_tokens >= 1 &&
           it->prompt_tokens <= it->tokens.count && it->sampling.logprobs >= -1 &&
           it->sampling.logprobs <= LS_LOGPROBS_MAX && it->sampling.top_k >= 0 &&
           fits(0, it->vocabulary, capacity->vocabulary) && is_finite(&it->sampling) &&
           fits(it->first_rule, 0, plan->rule_count) &&
           ls_rules_fit(plan->rules + it->first_rule, plan->rule_count - it->first_rule, it->rules,
                        capacity->vocabulary);
}

/* Of a row that fits otherwise. */
static bool drafts_fit(const ls_row *it, const ls_plan *plan, const ls_capacity *capacity)
{
    if (!fits(0, it->draft_count, capacity->row_drafts) || !fits(0, it->slack, it->position) ||
        !fits(it->guesses.first, it->guesses.count, plan->token_count))
        return false;
    if (it->draft_count + it->slack > 0 && (!it->sample || it->token_count != 1 + it->draft_count ||
                                            it->output_count != it->token_count))
        return false;
    return it->guesses.count == 0 || it->guesses.count == it->slack + it->draft_count;
}

static bool feed_fits(const ls_row *it, const ls_capacity *capacity)
{
    const int32_t end = it->position + it->token_count;
    const ls_range feed = it->feed;
    if (!fits(0, it->proposals, capacity->row_drafts))
        return false;
    if (it->proposals == 0)
        return fits(feed.first, feed.count, it->position - it->slack);
    return it->sample && fits(end + 1, it->proposals, capacity->context_tokens) &&
           fits(feed.first, feed.count, end + 1) && feed.first + feed.count == end + 1 &&
           (it->draft_count > 0 ? feed.count == 2 : feed.count > 0 && it->slack == 0);
}

static bool row_fits(const ls_row *it, const ls_plan *plan, const ls_capacity *capacity)
{
    /* An output is about the position after its token, which must exist. */
    int64_t reach = (int64_t)it->token_count + (it->output_count > 0);
    return fits(it->slot, 1, capacity->slots) && it->token_count >= 1 &&
           fits(it->position, reach, capacity->context_tokens) &&
           fits(0, it->output_count, it->token_count) &&
           fits(0, it->sample, LS_MIN(it->output_count, 1)) &&
           fits(0, it->adapter, capacity->adapter_slots) &&
           fits(it->blocks.first, (int64_t)it->blocks.count * ls_group_count(capacity->groups),
                plan->block_count) &&
           fits(it->table_first, it->blocks.count,
                LS_CEIL_DIV(capacity->context_tokens, LS_BLOCK_TOKENS));
}

static bool command_fits(const ls_command *it, const ls_plan *plan, const ls_capacity *capacity)
{
    const int32_t *arguments = it->arguments;
    const ls_adapter_source *source = plan->adapter;
    switch (it->kind) {
    case LS_COMMAND_STOP:
        return plan->row_count == 0;
    case LS_COMMAND_READ_ADAPTER:
        return fits(arguments[0], 1, capacity->adapter_places) && source &&
               memchr(source->path, '\0', sizeof source->path) &&
               (source->path[0] || fits((int64_t)arguments[1] - 1, 1, capacity->adapter_rank));
    case LS_COMMAND_AWAIT_ADAPTER:
        return capacity->adapter_slots > 0;
    case LS_COMMAND_USE_ADAPTER:
        return fits((int64_t)arguments[0] - 1, 1, capacity->adapter_slots) &&
               fits(arguments[1], 1, capacity->adapter_places);
    case LS_COMMAND_SWAP_OUT:
    case LS_COMMAND_SWAP_IN:
        return fits(arguments[0], 1, capacity->blocks) &&
               fits(arguments[1], 1, capacity->host_blocks) &&
               fits(arguments[2], 1,
                    LS_SWAP_BEHIND + (it->kind == LS_COMMAND_SWAP_OUT && plan->bucket == 0
                                          ? ls_group_count(capacity->groups)
                                          : 0));
    default:
        return false;
    }
}

/* The part of the plan that is wrong, or NULL. */
static const char *plan_flaw(const ls_plan *plan, const ls_capacity *capacity)
{
    if (plan->admission_count > capacity->slots || plan->row_count > capacity->slots ||
        plan->token_count > capacity->admitted_tokens ||
        plan->rule_count > ls_plan_rule_words(capacity->vocabulary) ||
        plan->block_count > ls_plan_blocks_max(capacity))
        return "header";
    if (!all_below(plan->releases, plan->release_count, capacity->slots))
        return "releases";
    if (!all_below(plan->tokens, plan->token_count, capacity->vocabulary))
        return "tokens";
    if (!all_below(plan->blocks, plan->block_count, capacity->blocks))
        return "blocks";
    for (int i = 0; i < plan->admission_count; i++) {
        if (!admission_fits(&plan->admissions[i], plan, capacity))
            return "admissions";
    }
    int64_t tokens = 0, outputs = 0, drafts = 0, fed = 0;
    for (int i = 0; i < plan->row_count; i++) {
        const ls_row *row = &plan->rows[i];
        if (!row_fits(row, plan, capacity) || !drafts_fit(row, plan, capacity) ||
            !feed_fits(row, capacity) ||
            (i > 0 && ls_row_is_short(row) && !ls_row_is_short(row - 1)))
            return "rows";
        tokens += row->token_count;
        outputs += row->output_count;
        drafts += row->draft_count;
        fed += row->feed.count;
    }
    if (tokens > capacity->step_tokens || outputs > capacity->step_outputs ||
        drafts > capacity->step_drafts || fed > capacity->step_tokens)
        return "totals";
    if (plan->bucket != ls_plan_bucket(plan->rows, plan->row_count, capacity))
        return "bucket";
    for (int i = 0; i < plan->command_count; i++) {
        if (!command_fits(&plan->commands[i], plan, capacity))
            return "commands";
    }
    return NULL;
}

static ls_status unreadable(const char *what, size_t size, ls_error *err)
{
    return ls_fail(err, LS_ERR_RANK,
                   "%zu bytes are not a step %s of version %d; run one build on every node", size,
                   what, LS_PLAN_VERSION);
}

ls_status ls_plan_decode(const void *bytes, size_t size, const ls_capacity *capacity, ls_plan *out,
                         ls_error *err)
{
    reader in = {.at = bytes, .left = size};
    const plan_header *header = take(&in, 1, sizeof *header);
    if (in.overrun || header->magic != PLAN_MAGIC || header->version != LS_PLAN_VERSION ||
        header->reserved != 0 || header->adapters > 1)
        return unreadable("plan", size, err);
    *out = (ls_plan){.step = header->step,
                     .bucket = header->bucket,
                     .admission_count = header->admissions,
                     .release_count = header->releases,
                     .row_count = header->rows,
                     .command_count = header->commands,
                     .token_count = header->tokens,
                     .block_count = header->blocks,
                     .rule_count = header->rules};
    out->admissions = take(&in, header->admissions, sizeof(ls_admission));
    out->releases = take(&in, header->releases, sizeof(int32_t));
    out->rows = take(&in, header->rows, sizeof(ls_row));
    out->commands = take(&in, header->commands, sizeof(ls_command));
    out->tokens = take(&in, header->tokens, sizeof(int32_t));
    out->blocks = take(&in, header->blocks, sizeof(int32_t));
    out->rules = take(&in, header->rules, sizeof(int32_t));
    if (header->adapters != 0)
        out->adapter = take(&in, header->adapters, sizeof(ls_adapter_source));
    if (in.overrun || in.left > 0)
        return unreadable("plan", size, err);

    const char *flaw = plan_flaw(out, capacity);
    if (flaw)
        return ls_fail(err, LS_ERR_RANK, "the plan of step %ju has bad %s; please report this bug",
                       (uintmax_t)out->step, flaw);
    return LS_OK;
}

ls_status ls_masks_decode(const void *bytes, size_t size, const ls_capacity *capacity,
                          ls_masks *out, ls_error *err)
{
    reader in = {.at = bytes, .left = size};
    const masks_header *header = take(&in, 1, sizeof *header);
    if (in.overrun || header->magic != MASKS_MAGIC || header->version != LS_PLAN_VERSION)
        return unreadable("mask", size, err);
    *out = (ls_masks){
        .step = header->step, .output_count = header->outputs, .mask_count = header->masks};
    out->outputs = take(&in, header->outputs, sizeof(ls_masked_output));
    out->masks = take(&in, header->masks, ls_set_words(capacity->vocabulary) * sizeof(int32_t));
    bool sound = !in.overrun && in.left == 0 && out->output_count >= LS_MAX(out->mask_count, 1) &&
                 out->output_count <= ls_step_samples(capacity);
    for (int i = 0; sound && i < out->output_count; i++) {
        ls_masked_output it = out->outputs[i];
        sound = fits(it.output, 1, capacity->step_outputs) &&
                (it.mask == LS_NO_MASK || fits(it.mask, 1, out->mask_count));
    }
    return sound ? LS_OK : unreadable("mask", size, err);
}

ls_status ls_result_decode(const void *bytes, size_t size, ls_result *out, ls_error *err)
{
    reader in = {.at = bytes, .left = size};
    const result_header *header = take(&in, 1, sizeof *header);
    if (in.overrun || header->magic != RESULT_MAGIC || header->version != LS_PLAN_VERSION ||
        header->reserved != 0)
        return unreadable("result", size, err);
    *out = (ls_result){.step = header->step,
                       .row_count = header->rows,
                       .output_count = header->outputs,
                       .alternative_count = header->alternatives,
                       .proposal_count = header->proposals,
                       .adapter_state = header->adapter_state};
    out->row_outputs = take(&in, header->rows, sizeof(int32_t));
    out->outputs = take(&in, header->outputs, sizeof(ls_output));
    out->alternatives = take(&in, header->alternatives, sizeof(ls_alternative));
    out->proposals = take(&in, header->proposals, sizeof(int32_t));
    const char *refusal = take(&in, header->refusal_bytes, 1);
    const bool refused = header->adapter_state == LS_ADAPTER_REFUSED;
    if (in.overrun || in.left > 0 || header->adapter_state > LS_ADAPTER_REFUSED ||
        refused != (header->refusal_bytes > 0) || (refused && refusal[header->refusal_bytes - 1]))
        return unreadable("result", size, err);
    out->adapter_refusal = refused ? refusal : NULL;

    int64_t outputs = out->output_count, alternatives = out->alternative_count;
    bool negative = false;
    for (int i = 0; i < out->row_count; i++) {
        negative |= out->row_outputs[i] < 0;
        outputs -= out->row_outputs[i];
    }
    for (int i = 0; i < out->output_count; i++) {
        negative |= out->outputs[i].alternative_count < 0;
        alternatives -= out->outputs[i].alternative_count;
    }
    return negative || outputs != 0 || alternatives != 0 ? unreadable("result", size, err) : LS_OK;
}
