# Changes that the comparison reports, but that break nobody: a validation rule that was only loosened, for example.
# Each key is a whole line of the test's report, so that a further change is reported again.
# Its value says why the change is safe.
