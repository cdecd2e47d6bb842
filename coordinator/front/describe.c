#include "coordinator/front/describe.h"

/* How often each draft of a row was accepted, here and in the totals. */
static void describe_drafts(const ls_draft_counts *counts, int places, json_t *own, json_t *totals)
{
    static const char name[] = "accepted_by_position";
    const json_t *before = json_object_get(totals, name);
    json_t *mine = json_array(), *sums = json_array();
    for (int i = 0; i < places; i++) {
        json_int_t value = (json_int_t)counts->accepted_at[i];
        json_array_append_new(mine, json_integer(value));
        json_array_append_new(sums,
                              json_integer(json_integer_value(json_array_get(before, i)) + value));
    }
    json_object_set_new(own, name, mine);
    json_object_set_new(totals, name, sums);
}

/* Also adds its figures to those of the same names in `totals`. */
static json_t *describe_replica(const ls_front_backing *backing, int replica, json_t *totals)
{
    ls_schedule_stats stats = ls_engine_stats(ls_replicas_engine(backing->replicas, replica));
    const struct {
        const char *name;
        uint64_t value;
    } figures[] = {
        {"slots", backing->capacity.slots},
        {"blocks_total", stats.blocks_total},
        {"blocks_free", stats.blocks_free},
        {"blocks_cached", stats.blocks_cached},
        {"host_blocks_total", stats.host_blocks_total},
        {"host_blocks_used", stats.host_blocks_used},
        {"blocks_swapped_out", stats.blocks_swapped_out},
        {"blocks_swapped_in", stats.blocks_swapped_in},
        {"swapped", stats.swapped},
        {"running", stats.running},
        {"waiting", stats.waiting},
        {"steps", stats.steps},
        {"preemptions", stats.preemptions},
        {"prompt_tokens", stats.prompt_tokens},
        {"cached_tokens", stats.cached_tokens},
        {"sampled_tokens", stats.sampled_tokens},
        {"drafted_rows", stats.drafts.rows},
        {"draft_tokens", stats.drafts.drafts},
        {"accepted_tokens", stats.drafts.accepted},
        {"adapter_slots", backing->capacity.adapter_slots},
        {"adapters_on_device", stats.adapters_on_device},
        {"adapters_on_host", stats.adapters_on_host},
        {"adapter_reads", stats.adapter_reads},
        {"adapter_copies", stats.adapter_copies},
    };
    json_t *described = json_object();
    for (size_t i = 0; i < LS_COUNT(figures); i++) {
        json_int_t value = (json_int_t)figures[i].value;
        json_int_t before = json_integer_value(json_object_get(totals, figures[i].name));
        json_object_set_new(described, figures[i].name, json_integer(value));
        json_object_set_new(totals, figures[i].name, json_integer(before + value));
    }
    if (backing->capacity.row_drafts > 0)
        describe_drafts(&stats.drafts, backing->capacity.row_drafts, described, totals);
    return described;
}

static json_t *joined_keys(json_t *object)
{
    ls_buffer text = {0};
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        ls_buffer_append_format(&text, "%s%s", text.size ? "," : "", json_object_iter_key(at));
    json_t *joined = json_string(ls_buffer_text(&text));
    ls_buffer_free(&text);
    json_decref(object);
    return joined;
}

static void describe_adapters(const ls_front_view *self, json_t *status)
{
    const ls_catalog *catalog = self->served->catalog;
    if (!catalog)
        return;
    json_t *running = json_object(), *waiting = json_object();
    ls_ledger_list_adapters(self->ledger, running, waiting);
    json_object_update_new(status,
                           json_pack("{s:i, s:o, s:o}", "adapters", ls_catalog_count(catalog),
                                     "adapters_running", joined_keys(running), "adapters_waiting",
                                     joined_keys(waiting)));
}

json_t *ls_describe_status(const ls_front_view *self)
{
    const ls_front_backing *backing = self->backing;
    ls_ledger_counts counts = ls_ledger_count(self->ledger);
    json_t *status = json_pack(
        "{s:s, s:s, s:O, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:I}", "state", self->state, "version",
        LS_VERSION, "model", json_array_get(self->served->names, 0), "uptime_seconds",
        (json_int_t)self->uptime, "requests_open", (json_int_t)counts.open, "requests_done",
        (json_int_t)counts.done, "requests_failed", (json_int_t)counts.failed, "requests_cancelled",
        (json_int_t)counts.cancelled, "queued_sequences", (json_int_t)counts.sequences,
        "queued_bytes", (json_int_t)counts.held_bytes, "reply_backlog_bytes",
        (json_int_t)ls_server_backlog(self->server));
    describe_adapters(self, status);
    if (!backing->replicas)
        return status;

    const ls_capacity *capacity = &backing->capacity;
    int count = ls_replicas_count(backing->replicas);
    json_object_update_new(
        status, json_pack("{s:s, s:i, s:i, s:i, s:i, s:i, s:i}", "device", backing->device, "ranks",
                          backing->rank_count, "replicas", count, "context_tokens",
                          capacity->context_tokens, "step_tokens", capacity->step_tokens,
                          "sampled_vocabulary", capacity->sampled_vocabulary, "block_tokens",
                          LS_BLOCK_TOKENS));
    json_object_set_new(status, "layer_groups", json_integer(ls_group_count(capacity->groups)));
    json_t *each = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(each, describe_replica(backing, i, status));
    if (count > 1)
        json_object_set(status, "by_replica", each);
    json_decref(each);
    return status;
}

json_t *ls_describe_metrics(const ls_front_view *self)
{
    ls_buffer text = {0};
    json_t *status = ls_describe_status(self);
    ls_metrics_format(ls_ledger_metrics(self->ledger), status, &text);
    json_t *metrics = json_pack("{s:s}", "text", text.data);
    json_decref(status);
    ls_buffer_free(&text);
    return metrics;
}

static json_t *describe_model(const ls_front_view *self, json_t *name, time_t created)
{
    json_t *context = self->backing->replicas ? json_integer(self->backing->capacity.context_tokens)
                                              : json_null();
    return json_pack("{s:O, s:s, s:I, s:s, s:o}", "id", name, "object", "model", "created",
                     (json_int_t)created, "owned_by", "lockstep", "max_model_len", context);
}

json_t *ls_describe_models(const ls_front_view *self)
{
    const ls_served *served = self->served;
    json_t *models = json_array();
    for (size_t i = 0; i < json_array_size(served->names); i++)
        json_array_append_new(
            models, describe_model(self, json_array_get(served->names, i), self->created));
    ls_adapter_entry *it;
    for (int i = 0; (it = ls_catalog_at(served->catalog, i)); i++) {
        json_t *model = describe_model(self, json_array_get(it->names, 0), it->created);
        json_object_set(model, "root", it->source);
        json_object_set(model, "parent",
                        json_is_string(it->parent) ? it->parent : json_array_get(served->names, 0));
        json_array_append_new(models, model);
        ls_adapter_entry_release(&it);
    }
    return json_pack("{s:s, s:o}", "object", "list", "data", models);
}
