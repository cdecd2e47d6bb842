# Programs that put a part of the runtime within reach of the integration tests.
executable('tokenizer_driver', 'tokenizer_driver.c', dependencies: coordinator)
