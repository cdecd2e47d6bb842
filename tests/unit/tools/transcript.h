/* tests/unit/tools/transcript.h: what a client has once it has joined a stream, for the tests and
 * the fuzzer. The tools are f(s: string, n) and g(). */
#pragma once
#include <stdlib.h>
#include <string.h>

#include "common/random.h"
#include "coordinator/text/unicode/unicode.h"
#include "coordinator/tools/calls.h"
#include "coordinator/tools/reasoning.h"

typedef struct transcript {
    ls_buffer reasoning, content;
    ls_buffer calls; /* As in f:{"n": 1};g:{} */
    int32_t count;
    bool whole;
} transcript;

static inline void require(bool holds)
{
    if (!holds)
        abort();
}

static inline ls_toolset toolset_of(const ls_tool_style *style)
{
    json_t *body = json_loads(
        "{\"tools\": [{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\":"
        " {\"s\": {\"type\": \"string\"}, \"n\": {}}}}}, {\"function\": {\"name\": \"g\"}}]}",
        0, NULL);
    ls_toolset tools = {0};
    ls_refusal refusal;
    require(ls_toolset_read(body, style, true, &tools, &refusal) == LS_OK);
    json_decref(body);
    return tools;
}

static inline void add_whole_characters(ls_buffer *to, ls_buffer *piece)
{
    require(ls_utf8_valid_size(ls_slice_of(piece)) == piece->size);
    ls_buffer_append(to, piece->data, piece->size);
    ls_buffer_truncate(piece, 0);
}

static inline void add_news(transcript *self, ls_calls *calls)
{
    size_t count;
    ls_call_news *news = (ls_call_news *)ls_calls_news(calls, &count);
    for (size_t i = 0; i < count; i++) {
        if (news[i].name)
            ls_buffer_append_format(&self->calls, "%s%s:", self->count++ ? ";" : "", news[i].name);
        require(news[i].index == self->count - 1 && !news[i].name == !news[i].id[0]);
        add_whole_characters(&self->calls, &news[i].arguments);
    }
    ls_calls_forget_news(calls);
}

/* Cuts the text into pieces of up to `most` bytes, or with 0 not at all. */
static inline transcript transcribe(const ls_toolset *tools, ls_thought start, ls_slice text,
                                    size_t most, uint64_t seed)
{
    static const ls_reasoning_style think = {"<think>", "</think>"};
    ls_reasoning *splitter = ls_reasoning_create(&think, start);
    ls_calls *calls = ls_calls_create(tools);
    transcript self = {0};
    ls_buffer reasoning = {0}, answer = {0}, content = {0};
    for (size_t at = 0, end, last = false; !last; at = end) {
        end = most ? LS_MIN(at + 1 + ls_random(seed, at) % most, text.size) : text.size;
        while (end < text.size && (text.data[end] & 0xC0) == 0x80)
            end++;
        last = !most || at == text.size;
        ls_reasoning_push(splitter, text.data + at, end - at, last, &reasoning, &answer);
        ls_calls_push(calls, answer.data, answer.size, last, &content);
        ls_buffer_truncate(&answer, 0);
        add_whole_characters(&self.reasoning, &reasoning);
        add_whole_characters(&self.content, &content);
        add_news(&self, calls);
    }
    self.whole = ls_calls_are_whole(calls);
    ls_buffer_free(&reasoning);
    ls_buffer_free(&answer);
    ls_buffer_free(&content);
    ls_calls_destroy(&calls);
    ls_reasoning_destroy(&splitter);
    return self;
}

static inline bool same_text(const ls_buffer *a, ls_slice b)
{
    return a->size == b.size && memcmp(ls_buffer_text(a), b.data, b.size) == 0;
}

static inline void transcript_free(transcript *self)
{
    ls_buffer_free(&self->reasoning);
    ls_buffer_free(&self->content);
    ls_buffer_free(&self->calls);
}

/* Whether the text gives the same however it is cut, and is unchanged if it holds no call. */
static inline bool is_steady(const ls_toolset *tools, ls_thought start, ls_slice text,
                             const transcript *whole, uint64_t seed)
{
    bool steady = whole->count > 0 || start != LS_THOUGHT_PAST || same_text(&whole->content, text);
    for (size_t most = 1; most < 30; most *= 5) {
        transcript cut = transcribe(tools, start, text, most, seed);
        steady &= same_text(&cut.reasoning, ls_slice_of(&whole->reasoning)) &&
                  same_text(&cut.content, ls_slice_of(&whole->content)) &&
                  same_text(&cut.calls, ls_slice_of(&whole->calls)) && cut.whole == whole->whole;
        transcript_free(&cut);
    }
    return steady;
}
