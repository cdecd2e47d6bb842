#include "checkpoint/weights/quantization.h"

#include <stdlib.h>
#include <strings.h>

#include "checkpoint/formats/table.h"
#include "common/file.h"
#include "common/memory.h"

#define FILE_SIZE_MAX (16 << 20)

static void read_settings(const ls_fields *settings, const char *usual, ls_quantization *out)
{
    const char *method = ls_field_text(settings, "quant_method", usual);
    /* As an option, marlin is a kernel for GPTQ. In a config it is a layout of its own. */
    *out =
        (ls_quantization){.format = strcmp(method, "marlin") != 0 ? ls_format_find(method) : NULL};
    if (out->format)
        out->format->read(settings, out);
    else
        ls_fields_fail(settings,
                       "the weights are quantized (%.64s) in a way that is not supported; use a "
                       "checkpoint that is unquantized or in %s or gguf",
                       method, ls_format_list().text);
}

void ls_quantization_read(const ls_fields *config, ls_quantization *out)
{
    const char *key =
        ls_field(config, "compression_config") ? "compression_config" : "quantization_config";
    ls_fields settings = {ls_field(config, key), config->origin, config->err};
    *out = (ls_quantization){0};
    if (settings.object)
        read_settings(&settings, ls_field(&settings, "load_in_8bit") ? "bitsandbytes" : "unnamed",
                      out);
}

static ls_status read_file(const char *folder, const char *name, const char *method,
                           ls_quantization *self, ls_error *err)
{
    char *path = ls_string_format("%s/%s", folder, name);
    ls_buffer text = {0};
    json_t *root = NULL;
    err->status = LS_OK;
    if (!self->format && ls_file_exists(path) &&
        ls_file_read(path, FILE_SIZE_MAX, &text, err) == LS_OK &&
        ls_json_parse(ls_buffer_text(&text), text.size, name, &root, err) == LS_OK)
        read_settings(&(ls_fields){root, name, err}, method, self);
    json_decref(root);
    ls_buffer_free(&text);
    free(path);
    return err->status;
}

ls_status ls_quantization_read_beside(const char *folder, ls_quantization *self, ls_error *err)
{
    LS_TRY(read_file(folder, "quantize_config.json", "gptq", self, err));
    return read_file(folder, "quant_config.json", "awq", self, err);
}

static ls_status apply_name(ls_quantization *self, const char *name, ls_error *err)
{
    const ls_format *named = ls_format_find(name);
    if (self->format && (self->format == named || strcasecmp(name, self->format->name) == 0))
        return LS_OK;
    if (!named && strcasecmp(name, "gguf") != 0)
        return ls_fail(err, LS_ERR_OPTION,
                       "--quantization %.64s is not supported; leave it out, since the format is "
                       "detected, or use %s or gguf",
                       name, ls_format_list().text);
    if (self->format)
        return ls_fail(err, LS_ERR_OPTION,
                       "--quantization is %s, but the checkpoint is %s; leave the option out, "
                       "since the format is detected",
                       name, self->format->name);
    if (named != ls_format_find("fp8"))
        return ls_fail(err, LS_ERR_OPTION,
                       "--quantization is %s, but the model's config has no quantization; leave "
                       "the option out, or round the weights at load with --load-in-4bit, "
                       "--load-in-8bit or --quantization fp8",
                       name);
    self->format = &ls_format_round_fp8;
    return LS_OK;
}

static ls_status apply_width(ls_quantization *self, const char *option, int bits, ls_error *err)
{
    if (!self->format)
        self->format = bits == 4 ? &ls_format_round_4bit : &ls_format_round_8bit;
    else if (self->bits != bits || (self->format != ls_format_find("awq") &&
                                    self->format != ls_format_find("bitsandbytes")))
        return ls_fail(err, LS_ERR_OPTION,
                       "%s rounds unquantized weights, but these are already %s; leave the option "
                       "out",
                       option, self->format->name);
    return LS_OK;
}

ls_status ls_quantization_apply(ls_quantization *self, ls_quantization_options options,
                                ls_error *err)
{
    const char *eight = options.load_in_8bit     ? "--load-in-8bit"
                        : options.load_in_smooth ? "--load-in-smooth"
                                                 : NULL;
    if (eight && options.load_in_4bit)
        return ls_fail(err, LS_ERR_OPTION, "--load-in-4bit and %s disagree; give only one", eight);
    if (options.name && strcasecmp(options.name, "none") != 0)
        LS_TRY(apply_name(self, options.name, err));
    if (options.load_in_4bit)
        return apply_width(self, "--load-in-4bit", 4, err);
    return eight ? apply_width(self, eight, 8, err) : LS_OK;
}

const char *ls_quantization_name(const ls_quantization *self)
{
    return self->format ? self->format->name : NULL;
}
