# Programs that put a part of the runtime within reach of the integration tests.
executable('tokenizer_driver', 'tokenizer_driver.c', dependencies: coordinator)
shared_module('fake_cards', 'fake_cards.c', dependencies: common)
executable('mpi_driver', 'mpi_driver.c', dependencies: transport)
executable('grammar_driver', 'grammar_driver.c', dependencies: coordinator)
