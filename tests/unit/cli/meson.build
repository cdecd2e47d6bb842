unit_tests += [
]
