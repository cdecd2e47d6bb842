checkpoint_sources = files(
  'adapter/adapter.c',
  'adapter/changes.c',
  'adapter/modules.c',
  'adapter/names.c',
  'adapter/settings.c',
  'architecture.c',
  'config.c',
  'config/fields.c',
  'config/model.c',
  'config/rope.c',
  'fingerprint.c',
  'formats/rounding.c',
  'formats/shared.c',
  'formats/table.c',
  'gguf/config.c',
  'gguf/gguf.c',
  'gguf/header.c',
  'gguf/names.c',
  'gguf/types.c',
  'gguf/weights.c',
  'hub/cache.c',
  'hub/checksum.c',
  'hub/download.c',
  'hub/http.c',
  'hub/hub.c',
  'hub/listing.c',
  'hub/meter.c',
  'hub/settings.c',
  'hub/snapshot.c',
  'inventory.c',
  'shard.c',
  'site.c',
  'weights/excerpt.c',
  'weights/extras.c',
  'weights/format.c',
  'weights/packer.c',
  'weights/part.c',
  'weights/quantization.c',
  'weights/safetensors.c',
  'weights/tensors.c',
)

# Each is formats/NAME.c, which defines ls_format_NAME. formats/table.c is given the list.
formats = ['gptq', 'awq', 'compressed_tensors', 'fp8', 'exl2', 'aqlm', 'bitsandbytes']
format_list = '-DLS_FORMATS='
foreach name : formats
  checkpoint_sources += files('formats' / name + '.c')
  format_list += 'FORMAT(@0@)'.format(name)
endforeach

checkpoint_needs = [common, crypto, jansson, libcurl, pcre2, sodium]
checkpoint = declare_dependency(
  link_with: static_library(
    'checkpoint',
    checkpoint_sources,
    c_args: format_list,
    dependencies: checkpoint_needs,
  ),
  dependencies: checkpoint_needs,
)
