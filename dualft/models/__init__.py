"""The model families. Each exposes its parsing and generation directions through the `Conditional` protocol."""

# Importing transformers triggers dualft's registration hook, which imports the marginal models. It must run before any
# submodule starts to import, or the hook would find that submodule partially initialized.
import transformers  # noqa: F401
