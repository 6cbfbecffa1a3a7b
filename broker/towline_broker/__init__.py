"""The broker: routes, store, matchmaker and provisioner."""
