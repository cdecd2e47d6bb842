transport_sources = files(run_command('find', '.', '-name', '*.c', check: true).stdout().split())

transport_needs = [common, gnutls, jansson, microhttpd, mpi, msgpack, sodium, zmq]
transport = declare_dependency(
  link_with: static_library('transport', transport_sources, dependencies: transport_needs),
  dependencies: transport_needs,
)
