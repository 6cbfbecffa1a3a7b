from support.accounts import app, shared_accounts  # noqa: F401 - fixtures
