/* Any text as a model's answer, in every style: how it is cut up must not matter. */
#include "coordinator/tools/calls.h"
#include "tests/unit/tools/transcript.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"hermes", "llama3_json", "mistral", "qwen3_coder"};
    static ls_toolset sets[LS_COUNT(names)];
    ls_slice text = {(const char *)data, size};
    text.size = ls_utf8_valid_size(text);
    for (size_t i = 0; i < LS_COUNT(names); i++) {
        const ls_tool_style *style;
        ls_error err;
        if (!sets[i].style && ls_tool_style_choose(names[i], NULL, &style, &err) == LS_OK)
            sets[i] = toolset_of(style);
        sets[i].single = size % 5 == 0;
        ls_thought start = size % 4 < 2 ? LS_THOUGHT_PAST : (ls_thought)(size % 4 - 1);
        transcript whole = transcribe(&sets[i], start, text, 0, 0);
        require(is_steady(&sets[i], start, text, &whole, size));
        transcript_free(&whole);
    }
    return 0;
}
