"""Queries that the GitHub adapter's tests share."""

from forges.model import User


def get_user(adapter_harness, login):
    account = adapter_harness.forge_driver.users[login]
    return User(account.id, account.login)


async def list_pushers(adapter_harness, number):
    return [push.pusher.login for push in await adapter_harness.list_pushes(number)]
