"""The training losses, one per module. They use models only through the protocols in `dualft.protocols`."""
