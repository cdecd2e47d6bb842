/* Frequencies are rounded to float where transformers rounds them: far into a long context, one
 * unit in a frequency's last place already shows in the angle. */
#include "checkpoint/config/rope.h"

#include <string.h>

#define FACTOR_MIN 1e-6
#define FACTOR_MAX 1e9
#define THETA_MIN 1.001
#define THETA_MAX 1e30

typedef struct rope_source {
    const ls_fields *config;
    ls_fields parameters;
    int32_t positions;
    double turning_share; /* Of a head. */
} rope_source;

static double factor_of(const rope_source *source, const char *key, double fallback)
{
    return ls_field_number(&source->parameters, key, fallback, FACTOR_MIN, FACTOR_MAX);
}

/* The length that the model was first trained to. Here the top level of the config wins. */
static int32_t original_length(const rope_source *source)
{
    const char *key = "original_max_position_embeddings";
    int32_t inner = ls_field_whole(&source->parameters, key, source->positions, 2, INT32_MAX);
    return ls_field_whole(source->config, key, inner, 2, INT32_MAX);
}

/* Positions for each radian that a pair turns, before any scaling. */
static float slowness(const ls_rope *rope, int pair)
{
    return powf(rope->theta, (float)(2 * pair) / (float)rope->width);
}

static double scale_default(const rope_source *source, ls_rope *rope)
{
    (void)rope;
    return source->positions;
}

static double scale_linear(const rope_source *source, ls_rope *rope)
{
    double factor = factor_of(source, "factor", LS_REQUIRED);
    for (int i = 0; i < rope->width / 2; i++)
        rope->frequencies[i] /= (float)factor;
    return source->positions * factor;
}

/* Pairs span the whole head, and those beyond the turning share stand still. */
static double scale_proportional(const rope_source *source, ls_rope *rope)
{
    double factor = factor_of(source, "factor", 1);
    int turning = (int)(source->turning_share * rope->width / 2);
    for (int i = 0; i < rope->width / 2; i++)
        rope->frequencies[i] = i < turning ? rope->frequencies[i] / (float)factor : 0;
    return source->positions * factor;
}

static double scale_dynamic(const rope_source *source, ls_rope *rope)
{
    double factor = factor_of(source, "factor", LS_REQUIRED);
    if (rope->width == 2)
        ls_fields_fail(source->config, "dynamic RoPE is undefined on 2 elements; correct head_dim");
    rope->growth = LS_ROPE_DYNAMIC;
    rope->growth_length = source->positions;
    rope->factor = (float)factor;
    return source->positions * factor;
}

static double scale_llama3(const rope_source *source, ls_rope *rope)
{
    float factor = (float)factor_of(source, "factor", LS_REQUIRED);
    float low = (float)factor_of(source, "low_freq_factor", LS_REQUIRED);
    float high = (float)factor_of(source, "high_freq_factor", LS_REQUIRED);
    float length = (float)original_length(source);
    for (int i = 0; i < rope->width / 2; i++) {
        float frequency = rope->frequencies[i];
        float turns = length / (2 * (float)M_PI / frequency);
        float kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
        rope->frequencies[i] = (1 - kept) * frequency / factor + kept * frequency;
    }
    return source->positions;
}

static double yarn_scale(double factor, double weight)
{
    return factor <= 1 ? 1 : 0.1 * weight * log(factor) + 1;
}

/* The pair, as a real number, that makes the named number of turns over the original length. */
static double yarn_pair(const rope_source *source, const ls_rope *rope, const char *key,
                        double fallback)
{
    double turns = ls_field_number(&source->parameters, key, 0, 0, FACTOR_MAX);
    return rope->width * log(original_length(source) / ((turns ? turns : fallback) * 2 * M_PI)) /
           (2 * log((double)rope->theta));
}

static double scale_yarn(const rope_source *source, ls_rope *rope)
{
    double length = original_length(source);
    double factor = factor_of(source, "factor", source->positions / length);
    double weight = ls_field_number(&source->parameters, "mscale", 0, 0, FACTOR_MAX);
    double weight_all = ls_field_number(&source->parameters, "mscale_all_dim", 0, 0, FACTOR_MAX);
    double scale = weight && weight_all
                       ? yarn_scale(factor, weight) / yarn_scale(factor, weight_all)
                       : yarn_scale(factor, 1);
    rope->scale = (float)factor_of(source, "attention_factor", scale);

    double low = yarn_pair(source, rope, "beta_fast", 32);
    double high = yarn_pair(source, rope, "beta_slow", 1);
    bool truncate = ls_field_flag(&source->parameters, "truncate", true);
    low = fmax(truncate ? floor(low) : low, 0);
    high = fmin(truncate ? ceil(high) : high, rope->width - 1);
    float span = low == high ? 0.001f : (float)(high - low);
    for (int i = 0; i < rope->width / 2; i++) {
        float kept = 1 - fminf(fmaxf(((float)i - (float)low) / span, 0), 1);
        float stretched = 1 / ((float)factor * slowness(rope, i));
        rope->frequencies[i] = stretched * (1 - kept) + rope->frequencies[i] * kept;
    }
    return length * factor;
}

static void divide_by_list(const rope_source *source, const char *key, const ls_rope *rope,
                           float *frequencies)
{
    const json_t *list = ls_field(&source->parameters, key);
    bool valid = json_array_size(list) == (size_t)rope->width / 2;
    for (int i = 0; valid && i < rope->width / 2; i++) {
        double factor = json_number_value(json_array_get(list, i));
        valid = factor >= FACTOR_MIN && factor <= FACTOR_MAX;
        frequencies[i] = valid ? 1 / ((float)factor * slowness(rope, i)) : 0;
    }
    if (!valid)
        ls_fields_fail(&source->parameters, "%s must list %d positive numbers; correct it", key,
                       rope->width / 2);
}

static double scale_longrope(const rope_source *source, ls_rope *rope)
{
    rope->growth = LS_ROPE_LONG;
    rope->growth_length = original_length(source);
    double factor = factor_of(source, "factor", (double)source->positions / rope->growth_length);
    double scale = factor <= 1 ? 1 : sqrt(1 + log(factor) / log(rope->growth_length));
    rope->scale = (float)factor_of(source, "attention_factor", scale);
    divide_by_list(source, "short_factor", rope, rope->frequencies);
    divide_by_list(source, "long_factor", rope, rope->long_frequencies);
    return source->positions;
}

static const struct {
    const char *name;
    double (*scale)(const rope_source *source, ls_rope *rope);
} kinds[] = {
    {"default", scale_default}, {"linear", scale_linear},
    {"dynamic", scale_dynamic}, {"llama3", scale_llama3},
    {"yarn", scale_yarn},       {"longrope", scale_longrope},
    {"su", scale_longrope},     {"proportional", scale_proportional},
};

/* rope_scaling, the older name, wins unless it is empty. */
static ls_fields find_parameters(const ls_fields *config)
{
    static const char *const keys[] = {"rope_parameters", "rope_scaling"};
    static const char *const origins[] = {"config.json: rope_parameters",
                                          "config.json: rope_scaling"};
    ls_fields parameters = {.origin = config->origin, .err = config->err};
    for (size_t i = 0; i < LS_COUNT(keys); i++) {
        const json_t *object = ls_field(config, keys[i]);
        if (object && !json_is_object(object))
            ls_fields_reject(config, keys[i], "an object or null");
        if (json_object_size(object) > 0)
            parameters = (ls_fields){object, origins[i], config->err};
    }
    if (ls_field(&parameters, "full_attention") || ls_field(&parameters, "sliding_attention"))
        ls_fields_fail(&parameters, "settings for each kind of layer are not supported; give one "
                                    "set for all layers");
    return parameters;
}

static const char *read_kind(const ls_fields *parameters)
{
    const char *kind = ls_field_text(parameters, "type", NULL);
    kind = ls_field_text(parameters, "rope_type", kind);
    if (!kind && ls_field(parameters, "factor"))
        ls_fields_fail(parameters, "there is a factor but no rope_type; add one");
    /* Early Phi-3 configs gave longrope this name. */
    if (kind && strcmp(kind, "yarn") == 0 && ls_field(parameters, "long_factor"))
        return "longrope";
    return kind ? kind : "default";
}

double ls_rope_read(const ls_fields *config, int32_t head_size, int32_t positions, ls_rope *out)
{
    rope_source source = {config, find_parameters(config), positions, 1};
    double share = ls_field_number(config, "partial_rotary_factor", 1, 0, 1);
    source.turning_share =
        ls_field_number(&source.parameters, "partial_rotary_factor", share, 0, 1);
    const char *kind = read_kind(&source.parameters);
    bool whole_head = strcmp(kind, "proportional") == 0;
    /* When rope_scaling is added to a newer config, theta is still in rope_parameters. */
    ls_fields newer = {ls_field(config, "rope_parameters"), config->origin, config->err};
    double theta = ls_field_number(config, "rope_theta", 10000, THETA_MIN, THETA_MAX);
    theta = ls_field_number(&newer, "rope_theta", theta, THETA_MIN, THETA_MAX);
    *out = (ls_rope){
        .width = whole_head ? head_size : (int32_t)(head_size * source.turning_share),
        .theta =
            (float)ls_field_number(&source.parameters, "rope_theta", theta, THETA_MIN, THETA_MAX),
        .scale = 1,
        .factor = 1,
    };
    if (out->width < 2 || out->width % 2 != 0)
        ls_fields_fail(config,
                       "RoPE would turn %d elements of a head, but it turns pairs; correct "
                       "head_dim or partial_rotary_factor",
                       out->width);
    for (int i = 0; i < out->width / 2; i++)
        out->frequencies[i] = 1 / slowness(out, i);

    for (size_t i = 0; i < LS_COUNT(kinds); i++) {
        if (strcmp(kinds[i].name, kind) == 0)
            return kinds[i].scale(&source, out);
    }
    ls_fields_fail(&source.parameters,
                   "the RoPE kind \"%.64s\" is not supported; use default, linear, dynamic, "
                   "llama3, yarn, longrope or proportional",
                   kind);
    return positions;
}

void ls_rope_read_two(const ls_fields *config, int32_t head_size, int32_t positions,
                      ls_rope *global, ls_rope *local)
{
    const json_t *both = ls_field(config, "rope_parameters");
    json_t *full = json_object_get(both, "full_attention");
    json_t *sliding = json_object_get(both, "sliding_attention");
    json_t *one = json_copy((json_t *)config->object);
    ls_fields fields = {one, config->origin, config->err};
    if (full || sliding)
        json_object_set(one, "rope_parameters", full ? full : json_null());
    ls_rope_read(&fields, head_size, positions, global);

    double theta = ls_field_number(config, "rope_local_base_freq", 10000, THETA_MIN, THETA_MAX);
    json_object_set_new(one, "rope_theta", json_real(theta));
    json_object_set(one, "rope_parameters", sliding ? sliding : json_null());
    json_object_del(one, "rope_scaling");
    ls_rope_read(&fields, head_size, positions, local);
    json_decref(one);
    if (local->growth != LS_ROPE_FIXED || local->width != global->width)
        ls_fields_fail(config, "the RoPE of sliding_attention changes with the length, or turns "
                               "another part of a head than that of full_attention, which is not "
                               "supported; use the model's published rope_parameters");
}
