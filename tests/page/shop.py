"""A server with each kind of model, and events for it."""

from tests.services import Product

START, DAY = 1_699_920_000, 86_400  # The midnight that starts 14 November 2023.
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True}
CONFIG = """
listen = "${LISTEN}"

[sources]
orders.url = "http"
visits.url = "http"
tickets.url = "http"

[rates.payments]
source = "orders"
success = "paid"
by = "provider"
prior = "50%:10"

[experiments.tests]
source = "visits"
unit = "user"
experiment = "test"
variant = "arm"
control = "old"
by = "country"
goals.purchase = "bought"
goals.refund = { when = "refunded", better = "lower" }

[classifiers.routing]
source = "tickets"
label = "team"
text = "subject"
category = "customer.plan"
number = "amount"
pairs = true
"""


class Shop(Product):
    def __init__(self, folder, config=CONFIG, **options):
        (folder / "shop.toml").write_text(config)
        super().__init__("run", "shop.toml", cwd=folder, **options)

    def send(self, source, events, **options):
        self.post(f"/v1/sources/{source}/events", json=events, **options).raise_for_status()


def orders(provider, paid, of):
    return [{"provider": provider, "paid": at < paid} for at in range(of)]


def visits(test, arm, bought, of, *, refunded=0, country="fr"):
    named = {"test": test, "arm": arm, "country": country}
    return [
        {"user": f"{named} {at}", **named, "bought": at < bought, "refunded": at < refunded}
        for at in range(of)
    ]


def tickets(billing="billing", safety="safety", plan="pro"):
    return [
        {"subject": "refund my card", "customer": {"plan": plan}, "amount": 5, "team": billing},
        {"subject": "password stolen", "customer": {"plan": "free"}, "amount": 90, "team": safety},
    ] * 20
