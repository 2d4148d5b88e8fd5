"""`many_users` on PostgreSQL, which takes four times as long."""

from benchmarks import many_users


def run(bench):
    many_users.run(bench, "PostgreSQL")
